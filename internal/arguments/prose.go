package arguments

import (
	"strings"

	"github.com/countersign-audit/countersign/internal/lazy"
)

var (
	// namesValue is what stands between a name and its value in a sentence.
	namesValue = lazy.Regexp(`(?:["'` + "`" + `]?\s*[:=]|\s(?:is|was)\s)\s*["'“‘(` + "`" + `]*`)
	// valueInProse ends where the sentence goes on.
	valueInProse = lazy.Regexp(`^[^\s"'”’` + "`" + `]*[^\s"'”’` + "`" + `.,;:)!?]`)
	plainWord    = lazy.Regexp(`^\pL\p{Ll}*$`)
)

// MaskProse masks the credentials in what a person has written. It goes further than [Masker.Text],
// since nothing runs on this text and so no mask can hide anything that matters.
func MaskProse(text string) string {
	var spans []span
	for _, between := range namesValue().FindAllStringIndex(text, -1) {
		value := valueInProse().FindString(text[between[1]:])
		name := nameBefore(text, len(strings.TrimRight(text[:between[0]], " ")))
		if !plainWord().MatchString(value) && isCredential(value, secrecyOf(name)) {
			spans = append(spans, span{start: between[1], end: between[1] + len(value)})
		}
	}
	masker := new(Masker)
	text, _ = masker.replace(text, spans)
	text, _ = masker.Text(text)
	return text
}
