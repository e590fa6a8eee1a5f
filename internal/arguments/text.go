package arguments

import (
	"regexp"
	"strings"

	"github.com/countersign-audit/countersign/internal/lazy"
)

// A span is a credential within a text.
type span struct {
	start, end int
	// name is what the text calls it, or its kind.
	name string
}

// maxKeysTried bounds the work on a text that is full of PEM markers.
const maxKeysTried = 16

// findCredentials gives the first credentials in a text, up to a limit, in one pass over it.
func findCredentials(text string, limit int) []span {
	var found []span
	keysTried := 0
	for at := 0; at < len(text) && len(found) < limit; at++ {
		var next span
		var ok bool
		switch c := text[at]; {
		case c == ':' && strings.HasPrefix(text[at:], "://"):
			next, ok = urlPassword(text, at+len("://"))
		case c == ':' || c == '=':
			next, ok = assignedValue(text, at)
		case c == ' ':
			next, ok = flagValue(text, at)
		case c == '-' && keysTried < maxKeysTried && strings.HasPrefix(text[at:], "-----BEGIN "):
			keysTried++
			start, end, isKey := privateKey(text[at:])
			next, ok = span{at + start, at + end, "private key"}, isKey
		case isAlphanumeric(c) && (at == 0 || !isAlphanumeric(text[at-1])):
			start, end, isToken := knownToken(text[at:])
			next, ok = span{at + start, at + end, text[at:min(at+2, len(text))]}, isToken
		}
		if ok {
			found = append(found, next)
			at = next.end - 1
		}
	}
	return found
}

func isNameByte(c byte) bool { return isAlphanumeric(c) || c == '_' || c == '-' || c == '.' }

// nameBefore gives the name that ends at an offset.
func nameBefore(text string, end int) string {
	start := end
	for start > 0 && end-start <= maxNameBytes && isNameByte(text[start-1]) {
		start--
	}
	return text[start:end]
}

// window is as much of the text from an offset as a credential and its surroundings can take.
func window(text string, from int) string {
	return text[from:min(len(text), from+2*maxCredentialBytes)]
}

// userinfo admits no byte at which any parser would end the authority, so that the host that she sees is the host.
var userinfo = lazy.Regexp(`^[\w.~%+-]*:([\w.~%+!$*=,^:-]+)@[\w\[/]`)

func urlPassword(text string, from int) (span, bool) {
	rest := window(text, from)
	if !strings.Contains(rest, "@") {
		return span{}, false
	}
	match := userinfo().FindStringSubmatchIndex(rest)
	if match == nil {
		return span{}, false
	}
	password := span{from + match[2], from + match[3], "URL"}
	return password, isCredential(text[password.start:password.end], secret)
}

// A value in a text is masked only whole, and has no byte that a shell, a URL or a query gives a meaning.
const inertValue = `([\w.~%+/=!@*^-]+)`

var (
	quotedValue = lazy.Regexp(`^ ?(?:"` + inertValue + `"|'` + inertValue + `')`)
	bareValue   = lazy.Regexp(`^` + inertValue + `(?:$|[\s&;"'#])`)
	// lineValue is a header's or a YAML key's, and ends its line or its quotation.
	// Else it is the first word of a sentence.
	lineValue = lazy.Regexp(`^ ?(?i:(?:bearer|basic|token|bot|apikey) )?` + inertValue + `(?:$|[\r\n"'])`)
	// variableName is how code refers to a value, where it does not quote one.
	variableName = lazy.Regexp(`^[A-Za-z_]+([._][A-Za-z_]+)+$`)
)

// assignedValue finds the value in NAME=value, name: value and "name": "value", given the offset of the sign.
func assignedValue(text string, sign int) (span, bool) {
	nameEnd := sign
	if sign > 0 && strings.IndexByte(`"' `, text[sign-1]) >= 0 {
		nameEnd--
	}
	name := nameBefore(text, nameEnd)
	kind := secrecyOf(name)
	if kind == notSecret {
		return span{}, false
	}
	if value, ok := matchValue(quotedValue(), text, sign+1, name); ok {
		return value, isCredential(text[value.start:value.end], kind)
	}
	if text[sign] == '=' && nameEnd == sign {
		value, ok := matchValue(bareValue(), text, sign+1, name)
		inCode := name != strings.ToUpper(name) && !inQuery(text, sign-len(name))
		written := text[value.start:value.end]
		isCode := strings.HasPrefix(written, "=") || (inCode && variableName().MatchString(written))
		return value, ok && !isCode && isCredential(written, kind)
	}
	// In prose and in code, a word after a colon or a spaced sign is seldom a credential, unless it has a digit.
	value, ok := matchValue(lineValue(), text, sign+1, name)
	written := text[value.start:value.end]
	if afterScheme := value.start > sign+2; afterScheme {
		return value, isCredential(written, secret)
	}
	return value, ok && isCredential(written, kind) && strings.ContainsAny(written, "0123456789")
}

func inQuery(text string, name int) bool {
	return name > 0 && (text[name-1] == '?' || text[name-1] == '&')
}

// flagValue finds the value in --password value, given the offset of the space.
func flagValue(text string, space int) (span, bool) {
	name := nameBefore(text, space)
	if name == "-u" || name == "--user" {
		return curlPassword(text, space)
	}
	if !strings.HasPrefix(name, "--") || secrecyOf(name) == notSecret {
		return span{}, false
	}
	value, ok := matchValue(quotedValue(), text, space+1, name)
	if !ok {
		value, ok = matchValue(bareValue(), text, space+1, name)
	}
	return value, ok && isFlagCredential(name, text[value.start:value.end])
}

var (
	// inCurl ends within a curl command. To other programs, what follows the user's colon may be a group.
	inCurl = lazy.Regexp(`[\n;&|(] *curl (?:[^\n;&|]|\\\n)*$`)
	signIn = lazy.Regexp(`^["']?[\w.@+-]*:` + inertValue + `(?:$|[\s;"'])`)
)

// curlPassword finds the password in curl -u name:password, given the offset of the space.
func curlPassword(text string, space int) (span, bool) {
	value, ok := matchValue(signIn(), text, space+1, "curl")
	if !ok {
		return span{}, false
	}
	before := text[max(0, space-2*maxCredentialBytes):space]
	if len(before) == space {
		before = "\n" + before
	}
	return value, inCurl().MatchString(before) && isCredential(text[value.start:value.end], secret)
}

// isFlagCredential asks more of a value than its name alone would: the flag may
// take none, and the next word be a target.
func isFlagCredential(flag, value string) bool {
	return strings.HasPrefix(flag, "--") && isCredential(value, min(secrecyOf(flag), perhapsSecret))
}

func matchValue(form *regexp.Regexp, text string, from int, name string) (span, bool) {
	match := form.FindStringSubmatchIndex(window(text, from))
	for group := 2; group < len(match); group += 2 {
		if match[group] >= 0 {
			return span{from + match[group], from + match[group+1], name}, true
		}
	}
	return span{}, false
}
