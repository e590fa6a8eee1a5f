package gate

import (
	"cmp"
	"slices"
	"time"

	"github.com/countersign-audit/countersign/events"
	"github.com/countersign-audit/countersign/events/roster"
	"github.com/countersign-audit/countersign/internal/arguments"
)

// EveryTool is the key in [Policy.Approvals] of the settings that hold where a tool's own are silent.
const EveryTool = events.EveryTool

// MaxGrant is the longest that any standing approval may last.
const MaxGrant = events.MaxGrant

// An Approval is what one tool's level-3 calls need.
type Approval struct {
	// Quorum is how many people must approve; by default one.
	Quorum int
	// Approvers, if not empty, are the only people who may decide.
	Approvers []string
	// ForbidSelfApproval bars the caller, and the person on whose behalf it acts.
	ForbidSelfApproval bool
	// MinAssurance can demand a passkey.
	MinAssurance events.Assurance
	TokenTTL     time.Duration
	// MaxGrant allows standing approvals of the tool, for at most this long.
	MaxGrant time.Duration
	// Mask names keys, at any depth, whose values the approver does not see, and Show keys whose values are never masked.
	Mask, Show []string
	// Record names top-level arguments whose values, as the approver sees them, stay in the record for good.
	Record []string
}

func (a Approval) requirement() events.Requirement {
	return events.Requirement{Quorum: a.Quorum, Approvers: a.Approvers, ForbidSelfApproval: a.ForbidSelfApproval, MinAssurance: a.MinAssurance}
}

func (a Approval) demandsPeople() bool { return !a.requirement().IsZero() }

// approvalFloor gives what the policy states of a tool's level-3 calls, with its defaults. What it does not state is zero.
func (p *Policy) approvalFloor(tool string) events.ApprovalFloor {
	own, defaults := p.Approvals[tool], p.Approvals[EveryTool]
	own.Quorum = cmp.Or(own.Quorum, defaults.Quorum)
	own.MinAssurance = cmp.Or(own.MinAssurance, defaults.MinAssurance)
	if len(own.Approvers) == 0 {
		own.Approvers = defaults.Approvers
	}
	if _, stated := p.lines["approvals."+tool+".forbid_self_approval"]; !stated {
		own.ForbidSelfApproval = own.ForbidSelfApproval || defaults.ForbidSelfApproval
	}
	ttl := cmp.Or(own.TokenTTL, defaults.TokenTTL)
	if _, stated := p.lines["token_ttl"]; stated || p.TokenTTL != defaultTokenTTL {
		ttl = cmp.Or(ttl, p.TokenTTL)
	}
	return events.ApprovalFloor{
		Requirement:    own.requirement(),
		TokenTTLMillis: ttl.Milliseconds(),
		MaxGrantMillis: own.MaxGrant.Milliseconds(),
		Mask:           union(own.Mask, defaults.Mask),
		Show:           union(own.Show, defaults.Show),
		Record:         union(own.Record, defaults.Record),
	}
}

// settingFor names the setting from which a tool has a key of its approval.
func (p *Policy) settingFor(tool, key string) string {
	own := "approvals." + tool + "." + key
	for _, setting := range []string{own, "approvals." + EveryTool + "." + key, key} {
		if _, stated := p.lines[setting]; stated {
			return setting
		}
	}
	return own
}

// validateToolApproval holds a tool's settings, with their defaults, to what can be met.
func (p *Policy) validateToolApproval(tool string) error {
	setting, own := "approvals."+tool, p.Approvals[tool]
	if err := p.validateApproval(setting, own); err != nil {
		return err
	}
	needed := p.approvalFloor(tool).Requirement
	if err := p.validateApproval(setting, Approval{Quorum: needed.Quorum, Approvers: needed.Approvers}); err != nil {
		return err
	}
	switch setting += ".max_grant"; {
	case own.MaxGrant == 0:
		return nil
	case tool == EveryTool:
		return p.errorAt(setting, "standing approvals are allowed tool by tool")
	case events.IsCritical(tool):
		return p.errorAt(setting, "each call of a critical tool needs an approval of its own")
	case p.Confirmation == ConfirmByRelay:
		return p.errorAt(setting, "with confirmation: relay nobody is asked")
	case own.MaxGrant < time.Second || own.MaxGrant > MaxGrant:
		return p.errorAt(setting, "%s is not from 1s to 90d", own.MaxGrant)
	}
	return nil
}

func span(millis int64) string { return (time.Duration(millis) * time.Millisecond).String() }

func (p *Policy) validateApproval(setting string, a Approval) error {
	for i, name := range a.Approvers {
		if err := roster.CheckName(name); err != nil {
			return p.errorAt(setting+".approvers", "%v", err)
		}
		if slices.ContainsFunc(a.Approvers[:i], func(other string) bool { return roster.SameName(name, other) }) {
			return p.errorAt(setting+".approvers", "%q is listed twice", name)
		}
	}
	switch {
	case a.Quorum < 0:
		return p.errorAt(setting+".quorum", "must be at least 1")
	case len(a.Approvers) > 0 && a.Quorum > len(a.Approvers) && !slices.ContainsFunc(a.Approvers, events.IsGroup):
		return p.errorAt(setting+".quorum", "%d people can't be found among the %d approvers listed", a.Quorum, len(a.Approvers))
	case a.MinAssurance != "" && a.MinAssurance != events.AssuranceKey && a.MinAssurance != events.AssurancePasskey:
		return p.errorAt(setting+".min_assurance", "%q is neither key nor passkey", a.MinAssurance)
	case p.Confirmation == ConfirmByRelay && a.demandsPeople():
		return p.errorAt(setting, "it says who must approve, but with confirmation: relay nobody is asked")
	}
	if err := p.validateKeys(setting, a); err != nil {
		return err
	}
	return p.validateTTL(setting+".token_ttl", cmp.Or(a.TokenTTL, defaultTokenTTL))
}

// A KeyList is one of an [Approval]'s lists of keys, with its name in the policy file.
type KeyList struct {
	Setting string
	Keys    []string
}

// KeyLists gives the lists that name a tool's arguments.
func (a Approval) KeyLists() []KeyList {
	return []KeyList{{"mask", a.Mask}, {"show", a.Show}, {"record", a.Record}}
}

func (p *Policy) validateKeys(setting string, a Approval) error {
	for _, list := range a.KeyLists() {
		for _, key := range list.Keys {
			if key == "" {
				return p.errorAt(setting+"."+list.Setting, "a key is empty")
			}
			if list.Setting != "mask" && arguments.Names(a.Mask, key) {
				return p.errorAt(setting+"."+list.Setting, "%q is under mask too", key)
			}
		}
	}
	return nil
}
