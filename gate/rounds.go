package gate

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/countersign-audit/countersign/events"
	"github.com/countersign-audit/countersign/internal/arguments"
)

const (
	// maxPause is how long a client has to bring the input that a tool asked for.
	maxPause           = 10 * time.Minute
	maxPausedPerCaller = 1024
)

// ErrNotPaused, from [Gate.Resume], means that no paused call has that key, tool, caller and arguments.
var ErrNotPaused = errors.New("no such call waits for input")

// A pausedCall is an allowed call between two of its round trips.
type pausedCall struct {
	decision Decision
	round    events.Hash
	state    string
	giveUp   context.CancelFunc
}

type pausedCalls struct {
	mu       sync.Mutex
	byCaller map[Caller][]*pausedCall
}

// Pause keeps an allowed call open while its tool waits for input, so that a call of several round trips
// is authorized and recorded once. [Gate.Resume] with the same key continues it, and gives state back.
//
// The call is recorded as failed if ctx ends first, after ten minutes, or once its caller has paused 1,024
// later ones. The channel is closed when it has been resumed or recorded. A call at level 0 needs no pause.
func (d Decision) Pause(ctx context.Context, key, state string) <-chan struct{} {
	over := make(chan struct{})
	if d.run == nil {
		close(over)
		return over
	}
	g := d.run.gate
	ctx, giveUp := context.WithTimeout(ctx, maxPause)
	paused := &pausedCall{decision: d, round: roundOf(key, d.run.call.Tool, d.Arguments), state: state, giveUp: giveUp}
	// Each round brings the arguments again.
	paused.decision.Arguments = nil
	g.paused.add(paused)

	await := func() {
		defer close(over)
		select {
		case <-ctx.Done():
		case <-g.closing.Done():
			giveUp()
		}
		if g.paused.remove(paused) {
			// Finish logs its own failure, and nobody waits for an answer.
			_ = paused.decision.Finish(ctx.Err())
		}
	}
	if !g.spawn(await) {
		await()
	}
	return over
}

// Resume continues a paused call, once, if it may still run: its caller is not suspended, and the policy has
// neither refused nor raised it since. Treat the decision like one from [Gate.Check]. After an error the call stays paused.
func (g *Gate) Resume(ctx context.Context, key string, call Call) (decision Decision, state string, err error) {
	call.Caller.ID = cmp.Or(call.Caller.ID, g.self.ID)
	paused := g.paused.find(key, call)
	if paused == nil {
		return Decision{}, "", ErrNotPaused
	}
	decision = paused.decision
	if decision.Level == ApprovalRequired {
		if err := g.whileSyncingRoster(ctx, func(context.Context) error { return nil }); err != nil {
			return Decision{}, "", err
		}
	}
	now, err := g.judge(call)
	if err != nil {
		return Decision{}, "", err
	}
	if now.level > decision.Level {
		return Decision{}, "", fmt.Errorf("%w: the tool was raised meanwhile", ErrNotPaused)
	}
	if !g.paused.remove(paused) {
		return Decision{}, "", ErrNotPaused
	}
	paused.giveUp()
	decision.Arguments = now.object.JSON
	return decision, paused.state, nil
}

// roundOf stands for a key, a tool and the meaning of its arguments.
func roundOf(key, tool string, raw []byte) events.Hash {
	// Below level 3 the gate allows arguments that have no canonical form.
	meaning := raw
	if object, err := arguments.Parse(raw); err == nil {
		if canonical, err := object.Canonical(); err == nil {
			meaning = canonical
		}
	}
	return events.Sum(fmt.Appendf(nil, "%q %q %s", key, tool, meaning))
}

func (p *pausedCalls) add(paused *pausedCall) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.byCaller == nil {
		p.byCaller = map[Caller][]*pausedCall{}
	}
	caller := paused.decision.run.call.Caller
	calls := append(p.byCaller[caller], paused)
	p.byCaller[caller] = calls
	if excess := len(calls) - maxPausedPerCaller; excess > 0 {
		calls[excess-1].giveUp()
	}
}

func (p *pausedCalls) find(key string, call Call) *pausedCall {
	p.mu.Lock()
	calls := slices.Clone(p.byCaller[call.Caller])
	p.mu.Unlock()
	if len(calls) == 0 {
		return nil
	}
	round := roundOf(key, call.Tool, call.Arguments)
	for _, paused := range calls {
		if paused.round == round {
			return paused
		}
	}
	return nil
}

// remove reports true to exactly one of those who ask for a call.
func (p *pausedCalls) remove(paused *pausedCall) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	caller := paused.decision.run.call.Caller
	calls := p.byCaller[caller]
	i := slices.Index(calls, paused)
	if i < 0 {
		return false
	}
	p.byCaller[caller] = slices.Delete(calls, i, i+1)
	if len(calls) == 1 {
		delete(p.byCaller, caller)
	}
	return true
}
