package mailbox

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/countersign-audit/countersign/events"
	"github.com/countersign-audit/countersign/internal/arguments"
)

var (
	// ErrEnded means that it is too late to decide.
	ErrEnded = errors.New("the challenge has ended")
	// ErrAlreadyApproved means that this person's approval is counted. A quorum needs others.
	ErrAlreadyApproved = errors.New("already approved by this person")
)

// Statement is what a person signs to decide the challenges that they were shown.
// The record keeps it for good, so credentials in the reason are masked first.
func (m *Mailbox) Statement(verdict events.Verdict, reason string, shown ...*Challenge) events.Statement {
	// A longer one is refused with its statement. A mask that makes it too long must not stop a denial.
	if len(reason) <= events.MaxReasonBytes {
		masked := arguments.MaskProse(reason)
		reason = strings.ToValidUTF8(masked[:min(len(masked), events.MaxReasonBytes)], "")
	}
	statement := events.Statement{Deployment: m.node.Home.Identity.Deployment, Verdict: verdict, Reason: reason}
	for _, c := range shown {
		statement.Challenges = append(statement.Challenges, c.ChallengeRef)
	}
	return statement
}

// CanDecide says why it would be of no use for this person to sign.
func (c *Challenge) CanDecide(approver string, assurance events.Assurance, verdict events.Verdict) error {
	switch state := c.State(c.clock.Now()); {
	case state.Ended():
		return fmt.Errorf("%w: it is %s", ErrEnded, state)
	case verdict == events.Approve && c.Mode == events.ModeRelay:
		return errors.New("the challenge is in relay mode, where the token works without an approval; it can only be denied")
	case verdict == events.Approve && c.Tally.Includes(approver):
		return fmt.Errorf("%w, %q", ErrAlreadyApproved, approver)
	}
	if err := c.Allows(approver, assurance, verdict); err != nil || verdict == events.Deny {
		return err
	}
	return c.Obstacle()
}

// Decide checks a signed decision, records it, and delivers it to one of the
// challenges that its statement names. It gives the challenge as it then stands.
func (m *Mailbox) Decide(ctx context.Context, id string, decision events.Decision) (*Challenge, error) {
	statement, err := events.ParseStatement(decision.Statement)
	if err != nil {
		return nil, err
	}
	recorded := false
	for {
		c, err := m.Get(ctx, id)
		if err == nil {
			err = m.check(c, decision, statement.Verdict)
		}
		if err != nil {
			return nil, err
		}
		if statement.Verdict == events.Deny {
			err = m.deny(ctx, c, decision)
		} else {
			err = m.approve(ctx, c, decision, &recorded)
		}
		switch {
		case errors.Is(err, ErrChanged):
		case err != nil:
			return nil, err
		default:
			c.judge(m.node.Roster())
			return c, nil
		}
	}
}

func (m *Mailbox) check(c *Challenge, decision events.Decision, verdict events.Verdict) error {
	if err := m.node.CheckEnrolled(); err != nil {
		return err
	}
	members := m.node.Roster()
	if _, err := members.CheckDecision(c.Challenge, decision, verdict, members.Head().Sequence); err != nil {
		return err
	}
	return c.CanDecide(decision.Approver, decision.Assurance, verdict)
}

// approve records first, so that the record never shows a call released before its approval.
func (m *Mailbox) approve(ctx context.Context, c *Challenge, decision events.Decision, recorded *bool) error {
	if !*recorded {
		if err := m.record(c, events.Approved{Call: c.Call, Decision: decision}); err != nil {
			return err
		}
		*recorded = true
	}
	next := c.entry
	next.Decisions = append(slices.Clone(c.Tally.Counted), decision)
	return m.replace(ctx, c, next)
}

// deny delivers first, so that the record never shows a denial that came too late to stop the call.
// A crash in between leaves the call refused, and the challenge recorded as expired.
func (m *Mailbox) deny(ctx context.Context, c *Challenge, decision events.Decision) error {
	next := c.entry
	next.Decisions = append(slices.Clone(c.Tally.Counted), decision)
	next.Denied = true
	next.Arguments = nil
	if err := m.replace(ctx, c, next); err != nil {
		return err
	}
	return m.record(c, events.Denied{Call: c.Call, Decision: decision})
}

func (m *Mailbox) record(c *Challenge, decision events.Payload) error {
	return m.recordNow(events.Draft{Time: c.clock.Now(), Subject: c.ID, Data: decision})
}
