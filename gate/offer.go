package gate

import (
	"cmp"
	"encoding/json"
	"fmt"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/countersign-audit/countersign/events"
	"github.com/countersign-audit/countersign/internal/arguments"
	"github.com/countersign-audit/countersign/internal/condition"
	"github.com/countersign-audit/countersign/internal/rawjson"
)

const (
	maxOfferedScopes = 5
	// maxScopeBytes is for a name and a condition together, and keeps a signed statement within its limit.
	maxScopeBytes = 3000
	// maxTraitBytes is the longest value that a person is asked to recognise in a scope.
	maxTraitBytes = 200

	usualScopeTime = 15 * time.Minute
	usualScopeUses = 10
)

// A Scope is a kind of call that an approver may be offered to allow for a while. See [Tool.Scopes].
// If someone signs it, its name and condition are on the record for good.
type Scope struct {
	// Name says in plain words which calls it covers, such as "go test in this project".
	Name string
	// When is the same as a condition, like a [Rule]'s.
	When string
	// For is the time that is offered first: by default 15 minutes, and never more than the policy's MaxGrant.
	For time.Duration
	// Uses is the number of calls that is offered first, or zero for any number.
	Uses int
}

// A trait is something that other calls can have in common with this one.
type trait struct{ words, when string }

// offer gives the standing approvals that an approver of the call is offered, or nil.
//
// A signed scope can never be erased. So scopes are made from the arguments as they are shown, and the gate's
// own have only what the record holds already: the values under the policy's record, and its rules.
func (r *ruling) offer(call events.Call, shown events.View) *events.Offer {
	t := r.treatment
	if t.MaxGrantMillis == 0 {
		return nil
	}
	var scopes []Scope
	if t.tool.Scopes != nil {
		scopes = t.tool.Scopes(json.RawMessage(shown.Arguments.Clone()))
	}
	scopes = slices.Concat(scopes, r.ownScopes(shown))

	offer := &events.Offer{MaxMillis: t.MaxGrantMillis}
	subject := t.subject(call.Server, call.Caller, r.readings)
	for _, scope := range scopes {
		isRepeat := slices.ContainsFunc(offer.Scopes, func(o events.OfferedScope) bool { return o.When == scope.When })
		if isRepeat || len(offer.Scopes) == maxOfferedScopes || !scope.covers(subject) {
			continue
		}
		lasts := cmp.Or(max(scope.For, 0), usualScopeTime)
		offer.Scopes = append(offer.Scopes, events.OfferedScope{
			Name: scope.Name, When: scope.When, Millis: min(lasts.Milliseconds(), t.MaxGrantMillis), Uses: max(scope.Uses, 0),
		})
	}
	if len(offer.Scopes) == 0 {
		return nil
	}
	return offer
}

// covers reports whether the scope can be signed, and would surely have released this very call.
func (s Scope) covers(call subject) bool {
	text := s.Name + " " + s.When
	if s.Name == "" || len(text) > maxScopeBytes || !utf8.ValidString(text) || arguments.HoldsOwnSecret(text) {
		return false
	}
	if s.When == "" {
		return true
	}
	when, err := condition.Compile(s.When)
	return err == nil && call.surely(when)
}

// ownScopes go from narrow to wide: all of the recorded values, each of them, and none. All keep to the call's rules.
func (r *ruling) ownScopes(shown events.View) []Scope {
	values, rules := r.treatment.valueTraits(shown), r.ruleTraits()
	scopes := []Scope{scopeOf(slices.Concat(values, rules))}
	for _, value := range values {
		scopes = append(scopes, scopeOf(slices.Concat([]trait{value}, rules)))
	}
	return append(scopes, scopeOf(rules))
}

func scopeOf(traits []trait) Scope {
	scope := Scope{Name: "Calls with any arguments", Uses: usualScopeUses}
	var words, conditions []string
	for _, each := range traits {
		words = append(words, each.words)
		conditions = append(conditions, each.when)
	}
	if len(traits) > 0 {
		scope.Name = "Calls where " + strings.Join(words, ", and ")
		scope.When = strings.Join(conditions, " && ")
	}
	return scope
}

// ruleTraits keep a scope to the calls that the same rules apply to. A rule that refuses needs no mention.
func (r *ruling) ruleTraits() []trait {
	var traits []trait
	var unmatched []string
	for _, rule := range r.treatment.rules {
		switch {
		case rule.when == nil || rule.Deny != "":
		case slices.ContainsFunc(r.matches, func(m events.RuleMatch) bool { return m.Index == rule.index }):
			traits = append(traits, trait{"the rule “" + cmp.Or(rule.Name, rule.When) + "” applies", "(" + rule.When + ")"})
		default:
			unmatched = append(unmatched, "!("+rule.When+")")
		}
	}
	if len(unmatched) == 0 {
		return traits
	}
	words := "no other rule applies"
	if len(traits) == 0 {
		words = "no rule applies"
	}
	return append(traits, trait{words, strings.Join(unmatched, " && ")})
}

// valueTraits has one for each short, plain argument whose value the call's event holds.
func (t *treatment) valueTraits(shown events.View) []trait {
	var traits []trait
	listing := t.listing()
	// The masker has written these arguments, so they parse.
	_, _ = rawjson.Members(shown.Arguments, func(name []byte, value jsontext.Value) error {
		key := string(name)
		if listing(key, string(value)) != events.ListWithValue || len(value) > maxTraitBytes {
			return nil
		}
		if found, ok := t.valueTrait(key, value); ok && !strings.Contains(string(value), events.Masked) {
			traits = append(traits, found)
		}
		return nil
	})
	return traits
}

func (t *treatment) valueTrait(key string, value jsontext.Value) (trait, bool) {
	argument := "args[" + strconv.Quote(key) + "]"
	switch value.Kind() {
	case '0', 't', 'f':
		return trait{key + " is " + string(value), argument + " == " + string(value)}, true
	case '"':
		text := rawjson.Text(value)
		folder := filepath.Dir(text)
		knowsFiles := t.tool.Locate != nil || strings.EqualFold(key, t.tool.TargetFile)
		// The root folder would be no narrower than any path at all.
		if knowsFiles && filepath.IsAbs(text) && filepath.Dir(folder) != folder && t.tool.inside(text, folder) == condition.Yes {
			return trait{fmt.Sprintf("%s is inside %q", key, folder), fmt.Sprintf("inside(%s, %q)", argument, folder)}, true
		}
		return trait{fmt.Sprintf("%s is %q", key, text), fmt.Sprintf("%s == %q", argument, text)}, true
	}
	return trait{}, false
}
