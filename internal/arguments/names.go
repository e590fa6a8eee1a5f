package arguments

import (
	"strings"

	"github.com/countersign-audit/countersign/internal/lazy"
)

// A secrecy is how surely a name means that its value is a credential.
type secrecy int

const (
	notSecret secrecy = iota
	// perhapsSecret is a name that as often holds something to decide on: the token to buy, the secret to delete.
	perhapsSecret
	secret
	// secretPhrase is a secret that may be a few words.
	secretPhrase
)

const maxNameBytes = 64

func set(words string) map[string]bool {
	members := map[string]bool{}
	for word := range strings.FieldsSeq(words) {
		members[word] = true
	}
	return members
}

// A name means what its last word does: secret_name is a name, and client_secret is a secret.
var (
	phraseEndings = []string{"password", "passwd", "passphrase"}
	secretEndings = []string{
		"passcode", "apikey", "accesskey", "secretkey", "privatekey", "clientsecret", "secretvalue", "secretstring",
		"accesstoken", "refreshtoken", "authtoken", "apitoken",
	}
	secretWords  = set("pwd otp totp jwt bearer cvv cvc")
	perhapsWords = set("pass pin auth authorization cookie credential credentials sig signature")

	// The words before "key" or "token" that make it a credential, and those that make it none.
	secretQualifiers = set(`api app access account admin auth bearer bot client csrf deploy encryption hmac id license
		master oauth personal private refresh secret security service session signing subscription vault webhook
		anthropic aws github gitlab npm openai sendgrid slack stripe twilio`)
	plainQualifiers = set(`base blob buy cache continuation dest destination dst file foreign from hash host idempotency
		in input issue kms lock next object out output page pagination partition primary project pub public publishable
		quote range redis routing row s3 sell shard sort source src ssh target to unique`)

	// After one of these, a name says what to do with a secret, or to whose.
	verbs = set(`allow ask change delete disable enable forgot has include is no remove require reset revoke rotate
		show skip use`)

	// identifier leaves out a path, or any other data that is used as a key.
	identifier = lazy.Regexp(`^[A-Za-z0-9_.-]+$`)
	// word splits "X-Api-Key", "apiKey" and "APIKey2" alike, once a run of capitals has been parted from the next word.
	word        = lazy.Regexp(`[A-Z]+[a-z]*[0-9]*|[a-z]+[0-9]*`)
	capitalsEnd = lazy.Regexp(`([A-Z])([A-Z][a-z])`)
)

// secrecyOf judges the name of an argument, a variable, a header or a flag.
func secrecyOf(name string) secrecy {
	if len(name) > maxNameBytes || !mayEndInSecretWord(name) || !identifier().MatchString(name) {
		return notSecret
	}
	words := word().FindAllString(capitalsEnd().ReplaceAllString(name, "$1 $2"), -1)
	for i := range words {
		words[i] = strings.ToLower(words[i])
	}
	last, before := strings.TrimRight(words[len(words)-1], "0123456789"), ""
	if len(words) > 1 {
		before = words[len(words)-2]
	}
	joined := strings.TrimRight(strings.Join(words, ""), "0123456789")
	variable := before != "" && name == strings.ToUpper(name)
	switch {
	case verbs[words[0]] || name == "PWD":
		return notSecret
	case hasAnySuffix(joined, phraseEndings):
		return secretPhrase
	case hasAnySuffix(joined, secretEndings) || secretWords[last]:
		return secret
	case last == "key" || last == "token" || last == "secret":
		return qualified(last, before, variable)
	case perhapsWords[last] && variable:
		return secret
	case perhapsWords[last]:
		return perhapsSecret
	}
	return notSecret
}

// qualified judges a key, token or secret by the word before it. Among
// environment variables nearly all are credentials.
func qualified(noun, before string, variable bool) secrecy {
	switch {
	case plainQualifiers[before]:
		return notSecret
	case secretQualifiers[before] || variable:
		return secret
	case noun == "key":
		return notSecret
	}
	return perhapsSecret
}

// lastLetters has the last three letters of every ending above. It spares most names the regular expressions.
var lastLetters = set("ord swd ase ode key ret lue ing ken pwd otp jwt rer cvv cvc ass pin uth ion kie ial als sig ure")

func mayEndInSecretWord(name string) bool {
	name = strings.TrimRight(name, "0123456789_")
	return len(name) >= 3 && lastLetters[strings.ToLower(name[len(name)-3:])]
}

func hasAnySuffix(text string, suffixes []string) bool {
	for _, suffix := range suffixes {
		if strings.HasSuffix(text, suffix) {
			return true
		}
	}
	return false
}

// parameterName is what a tool's author would call an argument. Any other key may be data, such as an address.
var parameterName = lazy.Regexp(`^[\pL_$@][\pL\pN_.\[\]-]*$`)

// IsParameterName reports whether the record may hold a top-level key.
func IsParameterName(name string) bool {
	wellFormed := len(name) <= maxNameBytes && parameterName().MatchString(name)
	return wellFormed && !looksGenerated(name) && !holdsKnownToken(name)
}
