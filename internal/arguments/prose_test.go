package arguments

import (
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestProseHidesNoCredentialBehindPunctuation(t *testing.T) {
	for given, masked := range map[string]string{
		"It has `DB_PASSWORD=Tr0ub4dor3` in it":              "It has `DB_PASSWORD=[masked]` in it",
		"Remove the secret (DB_PASSWORD=Tr0ub4dor3) first":   "Remove the secret (DB_PASSWORD=[masked]) first",
		"Remove DB_PASSWORD=Tr0ub4dor3, then retry":          "Remove DB_PASSWORD=[masked], then retry",
		"Remove password: Tr0ub4dor3 first":                  "Remove password: [masked] first",
		"Reason: its password is Tr0ub4dor3.":                "Reason: its password is [masked].",
		"No: api_key = “aB3x9zQ”; use postgres://a:b4Xc@db/": "No: api_key = “[masked]”; use postgres://a:[masked]@db/",
	} {
		assert.Equal(t, masked, MaskProse(given))
	}
	for _, harmless := range []string{
		"The password is wrong.", "Password: never send one", "Use the staging database: db-2", "The token is USDC", "The secret is in /run/secrets/db",
	} {
		assert.Equal(t, harmless, MaskProse(harmless))
	}
}
