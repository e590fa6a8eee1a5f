package gate

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/countersign-audit/countersign/internal/filelock"
	"github.com/countersign-audit/countersign/internal/mailbox"
	"github.com/countersign-audit/countersign/internal/node"
	"github.com/countersign-audit/countersign/internal/stream"
)

// Why [Gate.Check] refuses a call. The tool has not run, and the text is fit for the caller.
var (
	// ErrUnknownTool means that the tool is not declared, or not enabled.
	ErrUnknownTool = errors.New("unknown tool")
	// ErrInvalidCall means that the arguments or the caller must be corrected.
	ErrInvalidCall = errors.New("invalid call")
	// ErrAnonymous means that the server must say who calls. See [Call].
	ErrAnonymous = errors.New("this call needs a person's approval, which is given to one caller, and the server has not said who calls; " +
		"its developer sets the adapter's Options.Caller")
	// ErrRefused means that the policy forbids the call. Repeating it won't help.
	ErrRefused = errors.New("refused by policy")
	// ErrSuspended means that the operator has shut the caller out.
	ErrSuspended = errors.New("the caller is suspended")
	// ErrRateLimited means that the caller should wait, then repeat the call.
	ErrRateLimited = errors.New("rate limited")
	// ErrUnavailable means that the call can't be recorded now. It can be repeated later.
	ErrUnavailable = errors.New("the call is refused because it can't be recorded")
)

// Why [Gate.Wait] or [Gate.Withdraw] fails, besides the errors above.
var (
	// ErrNoChallenge means that this server holds no such challenge for this caller, or no longer does.
	ErrNoChallenge = errors.New("this caller has no such challenge here, or it ended too long ago")
	// ErrEnded means that it is too late to withdraw the challenge.
	ErrEnded = mailbox.ErrEnded
)

// Why [Gate.Report] records nothing.
var (
	// ErrNoCheck means that no such call was handed over to this caller, or that it was too long ago.
	ErrNoCheck = errors.New("this caller was allowed no such call, or it was too long ago")
	// ErrReported means that the call has its outcome, which stays.
	ErrReported = errors.New("this call's outcome has been reported already")
)

// Why [Gate.Identify] knows no caller. The text is fit for whoever sent the key.
var (
	ErrUnknownKey = errors.New("the API key is unknown, or was removed")
	ErrKeyExpired = errors.New("the API key has expired")
)

// Errors for [Decision.Finish], which set the class of a failure.
var (
	// ErrNotStarted says that the call never reached its tool.
	ErrNotStarted = errors.New("the tool was not started")
	// ErrPanicked says that the tool panicked.
	ErrPanicked = errors.New("the tool panicked")
)

// ErrNotRecorded means that the tool ran, but the journal could not take its outcome.
// The gate tries again, and refuses audited calls until it succeeds.
var ErrNotRecorded = errors.New("the tool ran, but its outcome could not be recorded")

// ErrUnshipped, from [Gate.Close], means that events are safe in the journal but not yet on the broker.
var ErrUnshipped = node.ErrUnshipped

var errGateClosed = errors.New("the gate is closed")

func unavailable(cause error) error { return fmt.Errorf("%w: %w", ErrUnavailable, cause) }

func (g *Gate) pipelineDown(cause error) error {
	if _, local := errors.AsType[*filelock.HeldError](cause); local || errors.Is(cause, stream.ErrRefused) {
		return unavailable(cause)
	}
	return unavailable(fmt.Errorf("the audit pipeline does not answer (%v). An operator starts it with: %s", cause, g.node.Home.StartCommand())) //nolint:errorlint // the broker's time-out must not pass for the caller's
}

// brokerFailed blames the pipeline, unless it was the caller who gave up.
func (g *Gate) brokerFailed(ctx context.Context, cause error) error {
	if ctx.Err() != nil {
		return ctx.Err()
	}
	return g.pipelineDown(cause)
}

// clockSkewed takes how far the broker's clock is ahead.
func clockSkewed(skew time.Duration) error {
	direction := "behind"
	if skew < 0 {
		direction = "ahead of"
	}
	return unavailable(fmt.Errorf("this machine's clock is %s %s the broker's, and may differ by %s; an operator sets the one that is wrong",
		skew.Abs().Round(time.Second), direction, maxSkew))
}

func invalidArguments(cause error) error {
	return fmt.Errorf("%w: arguments: %w", ErrInvalidCall, cause)
}
