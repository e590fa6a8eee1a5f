package arguments

import (
	"crypto/x509"
	"encoding/pem"
	"regexp"
	"strings"
	"sync"
	"unicode"

	"golang.org/x/crypto/ssh"

	"github.com/countersign-audit/countersign/events/roster"
	"github.com/countersign-audit/countersign/internal/lazy"
)

const (
	maxCredentialBytes = 200
	// maxKeyBytes has room for an RSA key of 4,096 bits.
	maxKeyBytes = 3600
	// maxKeyCommentBytes is how much an OpenSSH key may hold that is not the key.
	maxKeyCommentBytes = 96
)

var (
	// settings are what a secret's name may hold in place of one.
	settings = set(`true false yes no on off none null nil disable disabled enable enabled required optional
		default auto all any anonymous basic bearer digest include omit oauth oauth2 ldap saml sso public private
		trust 0 1 *`)
	// executable is what makes a command or a query of a word: quoting, substitution, a second statement, a comment.
	executable = lazy.Regexp("[\"'`;|<>\\\\]|\\$[({]|&&|/\\*|\\w\\(.*\\)|^\\$[A-Z_]+$|\\{\\{|^--?[a-z]")
	// location is a URL, a path, or a cloud resource.
	location = lazy.Regexp(`://|^(~|\.\.?)?/|\.\./|^arn:`)
	// label is a ticker, a version, an address on a blockchain, or a name made of words.
	label = lazy.Regexp(`^([A-Za-z]{1,5}|v?\d+(\.\d+)+|0x[0-9a-fA-F]{40}|[a-z]+([-_./]([a-z]+|v?\d{1,4}))+)$`)
	// phrase is a few words, with nothing between them that could make a command.
	phrase = lazy.Regexp(`^[\pL\pN]+( [\pL\pN]+){1,4}$`)
	// scheme comes before the credential in an Authorization header.
	scheme = lazy.Regexp(`^(?i:bearer|basic|token|bot|apikey) `)
)

// isCredential reports whether a value, under a name of the given secrecy, is surely a
// credential and too small to hide anything.
func isCredential(value string, name secrecy) bool {
	switch {
	case name == notSecret || value == "" || len(value) > maxCredentialBytes || settings[strings.ToLower(value)]:
		return false
	case name == secretPhrase && len(value) <= maxNameBytes && phrase().MatchString(value):
		return true
	case strings.ContainsFunc(value, func(r rune) bool { return unicode.IsSpace(r) || !unicode.IsPrint(r) }):
		return false
	case executable().MatchString(value):
		return false
	case location().MatchString(value):
		// One key in 64 that is written in base64 begins with a slash.
		isBase64 := !strings.ContainsAny(value, ".:") && value != strings.ToLower(value)
		return isBase64 && looksGenerated(strings.ReplaceAll(value, "/", ""))
	}
	return name != perhapsSecret || !label().MatchString(value)
}

// looksGenerated reports whether text has a long run in which letters and digits keep changing places, as words don't.
func looksGenerated(text string) bool {
	isSeparator := func(r rune) bool { return r > unicode.MaxASCII || !isAlphanumeric(byte(r)) }
	for run := range strings.FieldsFuncSeq(text, isSeparator) {
		changes := 0
		for i := 1; i < len(run); i++ {
			if isDigit(run[i]) != isDigit(run[i-1]) {
				changes++
			}
		}
		if len(run) >= 16 && changes >= 5 {
			return true
		}
	}
	return false
}

func isDigit(c byte) bool        { return '0' <= c && c <= '9' }
func isAlphanumeric(c byte) bool { return isDigit(c) || ('a' <= c|0x20 && c|0x20 <= 'z') }

// ownSecrets are Countersign's tokens and API keys, wherever an agent puts them.
var ownSecrets = lazy.Regexp(`confirm_[0-9a-f]{32}|` + roster.APIKeyPrefix + `[A-Z2-7]{52}`)

// HoldsOwnSecret reports whether text has a confirmation token or one of Countersign's API keys in it.
func HoldsOwnSecret(text string) bool {
	hasPrefix := strings.Contains(text, "confirm_") || strings.Contains(text, roster.APIKeyPrefix)
	return hasPrefix && ownSecrets().MatchString(text)
}

// A tokenKind is a credential that its issuer has given a shape. Of a match, the first group is masked, or else all.
type tokenKind struct {
	prefix string
	shape  *regexp.Regexp
}

// longestToken bounds how far a shape is matched.
const longestToken = 4096

// tokenKinds are found by their first two bytes. They are compiled on first use, which most short processes never reach.
var tokenKinds = sync.OnceValue(func() map[string][]tokenKind {
	kinds := map[string][]tokenKind{}
	for prefixes, rest := range map[string]string{ //nolint:gosec // these are shapes, not credentials
		"ghp_ gho_ ghu_ ghs_ ghr_ npm_":       `[A-Za-z0-9]{30,40}`,
		"github_pat_":                         `[A-Za-z0-9]{22}_[A-Za-z0-9]{59}`,
		"glpat- dckr_pat_ GOCSPX-":            `[\w-]{20,50}`,
		"sk_live_ sk_test_ rk_live_ rk_test_": `[A-Za-z0-9]{16,120}`,
		"whsec_ hf_ gsk_ lin_api_ ntn_ sbp_":  `[A-Za-z0-9]{30,64}`,
		"shpat_ shpss_ dop_v1_ dapi":          `[0-9a-f]{32,64}`,
		"xoxb- xoxp- xoxa- xoxr- xoxs- xapp-": `[0-9][A-Za-z0-9-]{16,100}`,
		"sk- pypi- hvs. ya29.":                `[\w-]{20,190}`,
		"AIza":                                `[\w-]{35}`,
		"SG.":                                 `[\w-]{22}\.[\w-]{43}`,
		"AGE-SECRET-KEY-1":                    `[A-Z0-9]{58}`,
		"hooks.slack.com/services/":           `T\w{6,14}/B\w{6,14}/([A-Za-z0-9]{20,32})`,
		// Without its signature a JSON Web Token is no credential, and its claims may be what the call is about.
		"eyJ": `[\w-]+\.eyJ[\w-]+\.([\w-]{20,700})`,
	} {
		for prefix := range strings.FieldsSeq(prefixes) {
			shape := regexp.MustCompile(`^` + regexp.QuoteMeta(prefix) + rest + `\b`)
			kinds[prefix[:2]] = append(kinds[prefix[:2]], tokenKind{prefix, shape})
		}
	}
	return kinds
})

// unbroken is the run that a generated token has, and words joined by hyphens have not.
var unbroken = lazy.Regexp(`[A-Za-z0-9]{12}`)

// knownToken finds a token of a known kind at the start of text.
func knownToken(text string) (start, end int, found bool) {
	for _, kind := range tokenKinds()[text[:min(2, len(text))]] {
		if !strings.HasPrefix(text, kind.prefix) {
			continue
		}
		length := 0
		for length < min(len(text), longestToken) && (isNameByte(text[length]) || text[length] == '/') {
			length++
		}
		match := kind.shape.FindStringSubmatchIndex(text[:length])
		if match == nil {
			continue
		}
		start, end = match[len(match)-2], match[len(match)-1]
		return start, end, unbroken().MatchString(text[start:end])
	}
	return 0, 0, false
}

func holdsKnownToken(text string) bool {
	_, _, found := knownToken(text)
	return found || HoldsOwnSecret(text)
}

// pemKey allows nothing between the markers but base64. Its line ends may be
// escaped, as in a service account's JSON file.
var pemKey = lazy.Regexp(`^-----BEGIN (?:RSA |EC |OPENSSH )?PRIVATE KEY-----(?:\r?\n|\\n)` +
	`((?:[A-Za-z0-9+/=]|\r?\n|\\n)+?)(?:\r?\n|\\n)-----END (?:RSA |EC |OPENSSH )?PRIVATE KEY-----`)

// privateKey finds the body of a private key at the start of text. Any text fits
// between two markers, so it must parse as one.
func privateKey(text string) (start, end int, found bool) {
	match := pemKey().FindStringSubmatchIndex(text[:min(len(text), maxKeyBytes)])
	if match == nil {
		return 0, 0, false
	}
	armored := []byte(strings.ReplaceAll(text[:match[1]], `\n`, "\n"))
	key, err := ssh.ParseRawPrivateKey(armored)
	if err != nil {
		return 0, 0, false
	}
	// The parsers pass over bytes that they have no use for. Written anew, the key must be about as long.
	block, _ := pem.Decode(armored)
	var bare []byte
	if block.Type != "OPENSSH PRIVATE KEY" {
		bare, _ = x509.MarshalPKCS8PrivateKey(key)
	} else if written, err := ssh.MarshalPrivateKey(key, ""); err == nil {
		bare = written.Bytes
	}
	return match[2], match[3], len(block.Bytes) <= len(bare)+maxKeyCommentBytes
}
