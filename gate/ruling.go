package gate

import (
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	"github.com/countersign-audit/countersign/events"
	"github.com/countersign-audit/countersign/events/roster"
	"github.com/countersign-audit/countersign/internal/arguments"
	"github.com/countersign-audit/countersign/internal/condition"
)

// Readings are a call's arguments as its tool will take them, for a transport
// whose [Call] has them in another form. A [Tool]'s LevelFor and the policy's rules judge these.
type Readings struct {
	// Forms differ only in the types that they give to values which have none of their own.
	// With no form, the call can't be judged, and is treated as strictly as it could be.
	Forms []json.RawMessage
	// Hidden, if set, has members that the forms had no room for. It can only make the treatment stricter.
	Hidden json.RawMessage
}

// A ruling is what a policy makes of one call.
type ruling struct {
	policy      *compiledPolicy
	treatment   *treatment
	object      arguments.Object
	readings    Readings
	level       Level
	requirement events.Requirement
	matches     []events.RuleMatch
	// refusal is set for a call that is turned away on the operator's orders, and refusedBy if those are a rule.
	refusal   events.Refusal
	refusedBy events.RuleMatch
}

// recorded is what every event of the call names.
func (r *ruling) recorded(call Call) events.Call {
	return events.Call{
		Server:    r.policy.policy.Server,
		Place:     r.policy.policy.Place,
		Tool:      r.treatment.Name,
		Level:     r.level,
		Caller:    call.Caller,
		Transport: cmp.Or(call.Transport, "library"),
		Policy:    r.policy.hash,
	}
}

// reread reports whether conditions see the arguments in any other form than approvers do.
func (r *ruling) reread() bool {
	differs := func(form json.RawMessage) bool { return !bytes.Equal(form, r.object.JSON) }
	return len(r.readings.Forms) == 0 || r.readings.Hidden != nil || slices.ContainsFunc(r.readings.Forms, differs)
}

// readsArguments reports whether a call's treatment, or its approval, can depend on its arguments.
func (t *treatment) readsArguments() bool { return t.Level == ApprovalRequired || len(t.rules) > 0 }

// judge has no side effect. It parses the arguments only if the gate has to know what is in them.
func (p *compiledPolicy) judge(t *treatment, call Call, members *roster.Roster) (ruling, error) {
	raw := []byte(call.Arguments)
	r := ruling{policy: p, treatment: t, object: arguments.Object{JSON: raw}, level: t.Level, requirement: t.Requirement}
	switch {
	case len(call.Caller.ID) > roster.MaxNameBytes || len(call.Caller.OnBehalfOf) > roster.MaxNameBytes:
		return r, fmt.Errorf("%w: a caller's name has at most %d bytes", ErrInvalidCall, roster.MaxNameBytes)
	case !call.Level.Valid():
		return r, fmt.Errorf("%w: %d is not a risk level: use 0 to 3", ErrInvalidCall, call.Level)
	case call.Level > t.MinLevel && !t.tool.CallerRaises:
		return r, fmt.Errorf("%w: a call of %s can't raise its own level", ErrInvalidCall, t.Name)
	case !t.enabled:
		r.refusal = events.RefusedNotEnabled
		return r, cmp.Or(p.failure, fmt.Errorf("%w: %q", ErrUnknownTool, t.Name))
	case members.Suspended(call.Caller):
		r.refusal = events.RefusedSuspended
		return r, suspended(call.Caller)
	case !t.readsArguments() && len(raw) <= MaxArgumentBytes && !bytes.Contains(raw, []byte(arguments.OwnPrefix)):
		return r, nil
	}

	var err error
	r.object, err = arguments.Parse(raw)
	if err == nil && t.Level == ApprovalRequired {
		err = r.object.Ambiguous
	}
	if err != nil {
		return r, invalidArguments(err)
	}
	readings := Readings{Forms: []json.RawMessage{r.object.JSON}}
	if call.Unread {
		// With null for args, a condition can still be decided by the caller alone.
		readings.Forms[0] = json.RawMessage("null")
	} else if call.Readings != nil && (t.tool.LevelFor != nil || len(t.rules) > 0 || t.MaxGrantMillis > 0) {
		readings = call.Readings()
	}
	r.readings = readings
	r.level = max(t.declaredLevel(r.object, readings), call.Level)
	if len(t.rules) > 0 {
		err = r.applyRules(t.subject(p.policy.Server, call.Caller, readings))
	}
	return r, err
}

func (t *treatment) declaredLevel(object arguments.Object, readings Readings) Level {
	switch {
	case t.Name == outputPDF && object.HasKey(outputPDFFile):
		return ApprovalRequired
	case t.tool.LevelFor == nil:
		return t.MinLevel
	case len(readings.Forms) == 0:
		return ApprovalRequired
	}
	level := t.MinLevel
	for _, form := range readings.Forms {
		level = max(level, t.tool.validLevelFor(form))
	}
	if readings.Hidden != nil {
		level = max(level, t.tool.validLevelFor(readings.Hidden))
	}
	return level
}

// applyRules fails with the reason of the first matching rule that denies the call.
func (r *ruling) applyRules(call subject) (err error) {
	for _, rule := range r.treatment.rules {
		answer := condition.Yes
		if rule.when != nil {
			answer = call.decide(rule.when)
		}
		if answer == condition.No {
			continue
		}
		match := events.RuleMatch{Index: rule.index, Rule: rule.String(), Undecided: answer == condition.Undecided}
		r.matches = append(r.matches, match)
		r.level = max(r.level, rule.Level)
		if r.treatment.mode == ConfirmByApprover {
			r.requirement = r.requirement.And(rule.Requirement)
		}
		if rule.Deny != "" && err == nil {
			r.refusal = events.RefusedByRule
			r.refusedBy = match
			err = fmt.Errorf("%w: %s. The rule is for %s", ErrRefused, strings.TrimSuffix(rule.Deny, "."), match)
		}
	}
	return err
}

// A subject is a call in each of its readings, ready for conditions.
type subject struct {
	forms  []condition.Call
	hidden *condition.Call
}

func (t *treatment) subject(server string, caller Caller, readings Readings) subject {
	call := condition.Call{Server: server, Tool: t.Name, Caller: caller, Schema: t.schema, Inside: t.tool.inside}
	var s subject
	for _, form := range readings.Forms {
		call.Arguments = form
		s.forms = append(s.forms, call)
	}
	if readings.Hidden != nil {
		hidden := call
		hidden.Arguments = readings.Hidden
		s.hidden = &hidden
	}
	return s
}

// decide lets any reading say yes. A form that says no has shown the types that the condition is about.
func (s subject) decide(when *condition.Condition) condition.Answer {
	if s.hidden != nil && when.Decide(s.hidden) == condition.Yes {
		return condition.Yes
	}
	answer := condition.Undecided
	for i := range s.forms {
		switch when.Decide(&s.forms[i]) {
		case condition.Yes:
			return condition.Yes
		case condition.No:
			answer = condition.No
		}
	}
	return answer
}

// surely is [subject.decide] for a condition that lets a call through: some reading must say yes, and none no.
func (s subject) surely(when *condition.Condition) bool {
	if s.hidden != nil && when.Decide(s.hidden) == condition.No {
		return false
	}
	var answers []condition.Answer
	for i := range s.forms {
		answers = append(answers, when.Decide(&s.forms[i]))
	}
	return slices.Contains(answers, condition.Yes) && !slices.Contains(answers, condition.No)
}
