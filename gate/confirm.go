package gate

import (
	"cmp"
	"context"
	"crypto/hmac"
	"crypto/sha256"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/countersign-audit/countersign/events"
	"github.com/countersign-audit/countersign/internal/arguments"
	"github.com/countersign-audit/countersign/internal/mailbox"
	"github.com/countersign-audit/countersign/internal/stream"
)

const (
	// decisionPoll is how often a waiting call looks for a decision. Polling needs no
	// state on the broker, and so survives whatever happens to the connection.
	decisionPoll = 100 * time.Millisecond
	// outcomeWait is how long a repeat waits for the outcome of a call that is still running.
	// It is short, since the client has just shown that it gives up early.
	outcomeWait = time.Second
	// maxSkew is how far a gate's clock may be from the broker's.
	maxSkew = time.Minute
)

var (
	// errLookAgain starts the next look at once, and errLookLater after a pause.
	errLookAgain = mailbox.ErrChanged
	errLookLater = errors.New("an identical call's challenge is being issued")
)

// A confirmation is a level-3 call on its way to one of the gate's answers.
type confirmation struct {
	*run
	ruling
	canonical []byte
	arrived   time.Time
	// reason and challengesPath are the [Call]'s.
	reason, challengesPath string

	// token is the one that the call brought, if sent is set, or else that of the challenge which it continues.
	token mailbox.Token
	sent  bool
	// key and claim lead to the latest challenge of an identical call. Relay mode has neither.
	key   mailbox.CallKey
	claim mailbox.Claim
	// standing is set once a standing approval is to release the call.
	standing *standingRelease
	// unusable is the last token that turned out to be of no use, and rejected why.
	unusable mailbox.Token
	rejected events.Rejection
}

func (g *Gate) confirm(ctx context.Context, audited *run, judged ruling, call Call) (Decision, error) {
	canonical, err := judged.object.Canonical()
	if err != nil {
		return Decision{}, invalidArguments(err)
	}
	c := &confirmation{run: audited, ruling: judged, canonical: canonical, arrived: g.node.Home.Clock.Now()}
	if c.reason, err = reasonOf(cmp.Or(judged.object.Reason, call.Reason)); err != nil {
		return Decision{}, err
	}
	c.challengesPath = call.ChallengesPath
	c.token = mailbox.Token(strings.TrimSpace(call.Token))
	c.sent = c.token != ""
	c.key = c.callKey()

	began := time.Now()
	for {
		decision, err := c.decide(ctx)
		pause := decisionPoll
		var stopped <-chan struct{}
		switch {
		case errors.Is(err, errLookAgain):
			continue
		case errors.Is(err, errLookLater):
			decision, err = Decision{}, unavailable(errGateClosed)
			pause /= 10
		case decision.Status == StatusWaiting:
			pause = min(pause, g.policy.ApprovalWait-time.Since(began))
			stopped = call.StopWaiting
		case decision.Outcome == OutcomeUnknown:
			pause = min(pause, outcomeWait-time.Since(began))
			if !c.sent {
				// The outcome may yet show that the run had ended before this call came.
				c.token = ""
			}
		default:
			pause = 0
		}
		if pause <= 0 {
			return c.answer(decision, err)
		}
		select {
		case <-ctx.Done():
			return Decision{}, ctx.Err()
		case <-g.closing.Done():
			return c.answer(decision, err)
		case <-stopped:
			return c.answer(decision, err)
		case <-time.After(pause):
		}
	}
}

// answer records a retry once, however often it has looked.
func (c *confirmation) answer(decision Decision, err error) (Decision, error) {
	if decision.Status == StatusRan && c.sent {
		// That the call ran matters more to the caller than that its retry went unrecorded.
		_ = c.reject(decision.ID, events.RejectedRetried)
	}
	return decision, err
}

// decide looks at the call's challenge once, and acts on what it finds.
func (c *confirmation) decide(ctx context.Context) (Decision, error) {
	c.standing = nil
	challenge, err := c.look(ctx)
	if err != nil {
		return Decision{}, err
	}
	if c.token == "" {
		return c.continueOrIssue(ctx, challenge)
	}
	if challenge == nil {
		return c.dropToken("", events.RejectedUnknown)
	}
	return c.redeem(ctx, challenge)
}

// look reads all that a decision needs from the broker. It gives the challenge of the call's
// token or, if it has none, the latest of an identical call. That is nil if there is none.
func (c *confirmation) look(ctx context.Context) (challenge *mailbox.Challenge, err error) {
	g := c.gate
	judgedBy := g.node.Roster().Head()
	err = g.whileSyncingRoster(ctx, func(step context.Context) error {
		if c.skew, err = g.mailbox.Skew(step); err != nil {
			return err
		}
		if c.treatment.mode == ConfirmByApprover {
			if c.claim, err = g.mailbox.Claim(step, c.key); err != nil {
				return err
			}
		}
		token := c.token
		if token == "" {
			token = c.claim.Token
		}
		if token == "" {
			return nil
		}
		if challenge, err = g.mailbox.Find(step, token, c.treatment.tokenTTL()); errors.Is(err, mailbox.ErrNotFound) {
			return nil
		}
		return err
	})
	switch {
	case g.inForce().hash != c.call.Policy || g.node.Roster().Suspended(c.call.Caller):
		return nil, errJudgeAgain
	case err != nil:
		return nil, err
	case c.skew.Abs() > maxSkew:
		return nil, clockSkewed(c.skew)
	case g.node.Roster().Head() != judgedBy:
		return nil, errLookAgain
	}
	return challenge, nil
}

// redeem answers a call by the state of its token's challenge.
func (c *confirmation) redeem(ctx context.Context, challenge *mailbox.Challenge) (Decision, error) {
	now := c.now()
	state := challenge.State(now)
	otherCall := c.otherCall(challenge)
	switch {
	case state.Released() && otherCall != "":
		return c.dropToken(challenge.ID, events.RejectedReplayed)
	case state.Released() && c.treatment.mode == ConfirmByRelay:
		return c.dropToken(challenge.ID, events.RejectedRetried)
	case state.Released():
		return ranDecision(challenge, state, c.token), nil
	case otherCall != "" && !c.isRelayed(challenge):
		return c.dropToken(challenge.ID, otherCall)
	case state == events.StateDenied:
		return c.tellDenial(ctx, challenge)
	case state == events.StateWithdrawn:
		return c.tellWithdrawal(challenge)
	case state.Expired():
		return c.dropToken(challenge.ID, events.RejectedExpired)
	}

	files := c.treatment.tool.files(c.object.JSON)
	if reason := c.otherTerms(challenge, files, now); reason != "" {
		return c.dropToken(challenge.ID, reason)
	}
	if state == events.StateOpen {
		var err error
		if c.standing, err = c.useStanding(ctx, challenge.ID, challenge.Earlier, now); err != nil {
			return Decision{}, err
		}
		if c.standing == nil {
			c.keepClaim(ctx, challenge.ExpiresAt.Sub(challenge.IssuedAt))
			return c.waiting(challenge, files), nil
		}
		challenge.Tally = c.standing.tally
	}
	return c.release(ctx, challenge, now)
}

// isRelayed reports whether the token binds only its tool and its lifetime.
func (c *confirmation) isRelayed(challenge *mailbox.Challenge) bool {
	return challenge.Mode == ConfirmByRelay && c.treatment.mode == ConfirmByRelay && challenge.Tool == c.call.Tool
}

// otherCall says why the challenge is not of this very call.
func (c *confirmation) otherCall(challenge *mailbox.Challenge) events.Rejection {
	switch {
	case challenge.Tool != c.call.Tool:
		return events.RejectedOtherTool
	case !c.gate.serves(challenge):
		return events.RejectedOtherServer
	case challenge.Caller != c.call.Caller:
		return events.RejectedOtherCaller
	case challenge.Digest != c.digest(c.token):
		return events.RejectedOtherArguments
	}
	return ""
}

// otherTerms says why this call's open challenge can't release it any more.
func (c *confirmation) otherTerms(challenge *mailbox.Challenge, files []events.File, now time.Time) events.Rejection {
	switch {
	case c.predatesRestore(challenge):
		return events.RejectedBeforeRestore
	case c.isRelayed(challenge):
		return ""
	case challenge.Mode != c.treatment.mode || !challenge.Requirement.Equal(c.requirement):
		// Else a laxer gate of the same name could mint tokens for this one.
		return events.RejectedOtherPolicy
	case now.Sub(challenge.IssuedAt) >= c.treatment.tokenTTL():
		// The lifetime has been shortened since, or is longer at the gate that issued it.
		return events.RejectedOtherPolicy
	case challenge.Format >= 2 && challenge.Context != c.context(c.token, files):
		return events.RejectedOtherContext
	case challenge.Format < 2 && challenge.Description != c.description():
		return events.RejectedOtherContext
	}
	return ""
}

// predatesRestore reports whether this home may have forgotten that the challenge was spent or denied.
func (c *confirmation) predatesRestore(challenge *mailbox.Challenge) bool {
	restored := c.gate.node.ReleasesFrom()
	return !restored.IsZero() && challenge.IssuedAt.Before(restored.Add(c.skew))
}

func keyedHash(key, content []byte) events.Hash {
	mac := hmac.New(sha256.New, key)
	mac.Write(content)
	return events.Hash(mac.Sum(nil))
}

func (c *confirmation) digest(token mailbox.Token) events.Digest {
	return events.Digest{Form: arguments.CanonicalForm + "+hmac-sha256", Value: keyedHash([]byte(token), c.canonical)}
}

// context stands for what an approver is told of a call besides its arguments.
func (c *confirmation) context(token mailbox.Token, files []events.File) events.Hash {
	told := fmt.Appendf(nil, "countersign context v1\n%q\n", c.treatment.tool.Description)
	for _, file := range files {
		told = fmt.Appendf(told, "%q %q %s %q\n", file.Pointer, file.Path, file.Kind, file.LeadsTo)
	}
	return keyedHash([]byte(token), told)
}

// dropToken leaves an unusable token's challenge as it was, and has the call go on as one without a token.
func (c *confirmation) dropToken(challengeID string, reason events.Rejection) (Decision, error) {
	if c.sent {
		if err := c.reject(challengeID, reason); err != nil {
			return Decision{}, err
		}
	}
	c.unusable = c.token
	c.rejected = reason
	c.token = ""
	c.sent = false
	return Decision{}, errLookAgain
}

func (c *confirmation) reject(challengeID string, reason events.Rejection) error {
	g := c.gate
	if !g.rejections.allow(c.call.Caller) {
		return fmt.Errorf("%w: more than %d unusable tokens in a minute", ErrRateLimited, g.policy.ChallengesPerMinute)
	}
	_, err := g.node.Journal.Authorization.Append(c.draft(c.now(), challengeID, events.TokenRejected{Call: c.call, Reason: reason}))
	if err != nil {
		return unavailable(err)
	}
	return nil
}

// tellDenial notes that the caller knows, so that its next call without a token is a new request.
func (c *confirmation) tellDenial(ctx context.Context, challenge *mailbox.Challenge) (Decision, error) {
	if err := c.reject(challenge.ID, events.RejectedDenied); err != nil {
		return Decision{}, err
	}
	step, cancel := context.WithTimeout(ctx, stream.Patience)
	defer cancel()
	c.adopt(step, challenge)
	if !challenge.Told() {
		// If this fails, the caller is told once more.
		_ = c.gate.mailbox.MarkTold(step, challenge)
	}
	return deniedDecision(challenge, c.token), nil
}

// tellWithdrawal asks nobody anew: the repeat may be one that was waiting when its caller thought better of it.
func (c *confirmation) tellWithdrawal(challenge *mailbox.Challenge) (Decision, error) {
	if c.treatment.mode == ConfirmByRelay {
		return c.dropToken(challenge.ID, events.RejectedWithdrawn)
	}
	if c.sent {
		if err := c.reject(challenge.ID, events.RejectedWithdrawn); err != nil {
			return Decision{}, err
		}
	}
	return withdrawnDecision(challenge, c.token), nil
}
