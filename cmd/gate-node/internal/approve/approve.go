// Package approve lets a person see and decide challenges in a terminal.
package approve

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"strings"
	"time"

	"github.com/countersign-audit/countersign/events"
	"github.com/countersign-audit/countersign/internal/home"
	"github.com/countersign-audit/countersign/internal/mailbox"
	"github.com/countersign-audit/countersign/internal/node"
	"github.com/countersign-audit/countersign/internal/visible"
)

// brokerPatience bounds each exchange with the broker. The person may take as long as they like.
const brokerPatience = 10 * time.Second

// A Terminal is one person's terminal, connected to the mailbox.
type Terminal struct {
	node    *node.Node
	mailbox *mailbox.Mailbox
	in      io.Reader
	out     io.Writer
}

// Open connects to the home's broker.
func Open(ctx context.Context, h *home.Home, in io.Reader, out io.Writer) (*Terminal, error) {
	n, err := node.Open(h, slog.New(slog.DiscardHandler))
	if err != nil {
		return nil, err
	}
	t := &Terminal{node: n, mailbox: mailbox.New(n), in: in, out: out}
	ctx, cancel := context.WithTimeout(ctx, brokerPatience)
	defer cancel()
	if err := n.SyncRoster(ctx); err != nil {
		return nil, errors.Join(h.Unanswered(err), t.Close())
	}
	return t, nil
}

// Close ships what was decided. If the broker has gone, the journal keeps it.
func (t *Terminal) Close() error {
	if err := t.node.Close(); !errors.Is(err, node.ErrUnshipped) {
		return err
	}
	return nil
}

// A Request is a decision that a person means to make.
type Request struct {
	ID      string
	KeyFile string
	Verdict events.Verdict
	Reason  string
	// Confirmed skips the question, but the call is still shown.
	Confirmed bool
}

// Decide shows the call, asks, signs and delivers.
func (t *Terminal) Decide(ctx context.Context, request Request) error {
	if len(request.Reason) > events.MaxReasonBytes {
		return fmt.Errorf("the reason has %d bytes, and the limit is %d", len(request.Reason), events.MaxReasonBytes)
	}
	approver, err := signerOf(t.node.Roster(), request.KeyFile)
	if err != nil {
		return err
	}
	challenge, err := t.present(ctx, request, approver.Name)
	if err != nil {
		return err
	}
	if !request.Confirmed {
		question := fmt.Sprintf("Sign as %s to %s this call? [y/N] ", visible.Line(approver.Name), request.Verdict)
		if err := t.ask(ctx, question); err != nil {
			return err
		}
	}
	statement := t.mailbox.Statement(request.Verdict, request.Reason, challenge)
	if challenge, err = approver.decide(ctx, t.mailbox, challenge.ID, statement); err != nil {
		return err
	}
	_, err = fmt.Fprintln(t.out, outcomeText(challenge))
	return err
}

func challengeID(given string) (string, error) {
	id := strings.ToUpper(strings.TrimSpace(given))
	if !events.IsULID(id) {
		// The argument is not repeated, since it may be a token.
		return "", errors.New("that is not a challenge's id, which has 26 letters and digits; see gate-node pending")
	}
	return id, nil
}

// present shows the call, if this person can still decide it.
func (t *Terminal) present(ctx context.Context, request Request, approver string) (*mailbox.Challenge, error) {
	id, err := challengeID(request.ID)
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, brokerPatience)
	defer cancel()
	challenge, err := t.mailbox.Get(ctx, id)
	if err == nil {
		err = challenge.CanDecide(approver, events.AssuranceKey, request.Verdict)
	}
	if err != nil {
		return nil, fmt.Errorf("%s: %w", id, err)
	}
	if challenge.Proposal != nil {
		return challenge, newPrinter(t.out).showProposal(challenge, t.node.Home.Clock.Now())
	}
	view, err := t.mailbox.View(ctx, challenge)
	if err != nil && request.Verdict == events.Deny {
		// Arguments that can't be shown are one more reason to say no.
		fmt.Fprintf(t.out, "The arguments can't be shown: %v\n", err)
		return challenge, nil
	}
	if err != nil {
		return nil, fmt.Errorf("%s: %w", id, err)
	}
	return challenge, newPrinter(t.out).show(challenge, view, t.node.Home.Clock.Now())
}

func outcomeText(c *mailbox.Challenge) string {
	switch {
	case c.Denial != nil:
		return "Denied. The call will not run."
	case c.Tally.Met && c.Proposal != nil:
		return "Approved. The command that asked for it now changes the roster."
	case c.Tally.Met:
		return "Approved. The call runs when the agent repeats it."
	}
	return fmt.Sprintf("Approved by %d of the %d people needed.", c.Tally.Toward, c.Requirement.Quorum)
}
