// Package proxy puts the gate in front of any MCP server. It relays raw JSON-RPC in both
// directions, and changes only what gating needs: the server's capabilities, its list of
// tools, and calls, each of which goes through [gate.Gate.Check].
//
// A [Proxy] serves clients over stdio, over Streamable HTTP, and through [Proxy.Call]. Every
// client has a session, and every session a link of its own to the upstream (for a command,
// its own process), so that no message can reach the wrong client.
package proxy

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"os"
	"path/filepath"
	"sync/atomic"
	"time"

	"github.com/countersign-audit/countersign/cmd/gate-node/internal/proxy/folders"
	"github.com/countersign-audit/countersign/cmd/gate-node/internal/proxy/levels"
	"github.com/countersign-audit/countersign/cmd/gate-node/internal/proxy/place"
	"github.com/countersign-audit/countersign/cmd/gate-node/internal/proxy/upstream"
	"github.com/countersign-audit/countersign/gate"
	"github.com/countersign-audit/countersign/internal/home"
	broker "github.com/countersign-audit/countersign/internal/stream"
)

// ChallengesPath is where whoever serves a proxy over HTTP lets callers get and delete their challenges.
const ChallengesPath = "/v1/challenges"

// The defaults of [Config].
const (
	DefaultMaxSessions     = 32
	DefaultSessionIdle     = 30 * time.Minute
	DefaultUpstreamTimeout = 15 * time.Second
)

// Config is what [Open] needs. Only Upstream has no default.
type Config struct {
	Upstream upstream.Spec
	// Name is the server's; by default the one that the upstream gives itself, together with its place.
	Name   string
	Policy *gate.Policy
	Home   home.Options
	Log    *slog.Logger
	// Stderr takes the standard error of the upstream's processes.
	Stderr io.Writer
	// MaxSessions is how many HTTP sessions one caller may have.
	MaxSessions int
	// SessionIdle is how long a session lasts with no request, stream or unfinished call.
	SessionIdle time.Duration
	// UpstreamTimeout is how long the upstream may leave a ping unanswered, except over stdio.
	UpstreamTimeout time.Duration
}

func (c Config) withDefaults() Config {
	c.Policy, c.Log = cmp.Or(c.Policy, gate.DefaultPolicy()), cmp.Or(c.Log, slog.Default())
	c.MaxSessions = cmp.Or(c.MaxSessions, DefaultMaxSessions)
	c.SessionIdle = cmp.Or(c.SessionIdle, DefaultSessionIdle)
	c.UpstreamTimeout = cmp.Or(c.UpstreamTimeout, DefaultUpstreamTimeout)
	if c.Stderr == nil {
		c.Stderr = os.Stderr
	}
	return c
}

// A Proxy is a gate in front of one upstream. It is safe for many goroutines.
type Proxy struct {
	config  Config
	homeDir string
	place   place.Place
	// gate may be used once opened is set.
	gate    *gate.Gate
	opened  atomic.Bool
	catalog *catalog
	// folders is nil for an upstream on another machine.
	folders  *folders.Set
	sessions *sessionTable
	// monitor is the session in which a proxy from [Open] asks for the tools, and whether the upstream is there.
	monitor *session

	draining context.Context
	drain    context.CancelFunc
}

var errNoName = errors.New("the upstream server gives itself no name; give it one with --name")

// Open asks the upstream for its name and tools, checks the policy against them, and opens the gate.
func Open(ctx context.Context, config Config) (*Proxy, error) {
	p, err := newProxy(config)
	if err != nil {
		return nil, err
	}
	// It is never released, and so never expires.
	kept, err := p.sessions.shared(gate.Caller{}, ownClient)
	if err == nil {
		p.monitor = kept.session
		err = p.monitor.await(ctx, p.openWithMonitor)
	}
	if err != nil {
		return nil, errors.Join(err, p.Close())
	}
	return p, nil
}

func (p *Proxy) openWithMonitor() error {
	l, err := p.monitor.connect()
	if err != nil {
		return fmt.Errorf("connect to the upstream: %w", err)
	}
	ctx, cancel := context.WithTimeoutCause(p.monitor.closing, startTimeout, errSlowStart)
	defer cancel()
	found, err := l.describe(ctx, l.serverName, l.ownMeta)
	if err != nil {
		return err
	}
	return p.open(found)
}

// newProxy gives a proxy whose gate is not open yet.
func newProxy(config Config) (*Proxy, error) {
	p, err := prepare(config)
	if err != nil {
		return nil, err
	}
	p.catalog = &catalog{log: p.config.Log, folders: p.folders, warned: map[string]bool{}}
	p.sessions = &sessionTable{proxy: p, sessions: map[sessionKey]*keptSession{}}
	p.draining, p.drain = context.WithCancel(context.Background())
	go p.sessions.expire(p.draining)
	return p, nil
}

// prepare finds the upstream's place, and refuses a command that would be given the gate's keys.
func prepare(config Config) (*Proxy, error) {
	p := &Proxy{config: config.withDefaults()}
	spec := config.Upstream
	err := spec.Check()
	if err != nil {
		return nil, err
	}
	if p.homeDir, err = home.Locate(config.Home.Dir); err != nil {
		return nil, err
	}
	if !spec.IsLocal() {
		p.place = place.OfURL(spec.URL, spec.Header)
		return p, nil
	}
	secrets, err := config.Home.Secrets()
	if err != nil {
		return nil, err
	}
	if p.folders, err = folders.ForCommand(spec.Command, secrets...); err != nil {
		return nil, err
	}
	p.place = place.OfCommand(spec.Command, home.WithoutSettings(os.Environ()), p.folders.Ends())
	return p, nil
}

func (p *Proxy) levelMemory(ownName string) levels.Memory {
	return levels.Memory{
		Dir:       filepath.Join(p.homeDir, "levels"),
		Server:    levels.Server{Name: p.config.Name, OwnName: ownName, Command: p.place.CommandDigest(), Place: p.place.Digest()},
		Overrides: p.config.Policy.Overrides,
	}
}

// open checks the policy against what the upstream has said, and opens the gate.
func (p *Proxy) open(found server) error {
	name := cmp.Or(p.config.Name, found.name)
	if name == "" {
		return errNoName
	}
	if err := checkMasks(p.config, found.tools); err != nil {
		return err
	}
	err := p.catalog.open(found.tools, p.levelMemory(found.name), func(tools []gate.Tool) (*gate.Gate, error) {
		return p.openGate(gate.Config{Name: name, Tools: tools, Policy: p.config.Policy, Home: p.config.Home, Log: p.config.Log})
	})
	p.gate = p.catalog.gate
	p.opened.Store(err == nil)
	return err
}

func (p *Proxy) openGate(config gate.Config) (*gate.Gate, error) {
	if p.config.Name != "" {
		return gate.Open(config)
	}
	// A policy that does not fit should leave no new home behind.
	if _, err := gate.NewPreview(config); err != nil {
		return nil, err
	}
	h, err := home.Open(config.Home)
	if err != nil {
		return nil, err
	}
	config.Place = p.place.Tag(h.Identity.Deployment.String())
	config.Where = p.place.Where()
	return gate.Open(config)
}

func (p *Proxy) isOpen() bool { return p.opened.Load() }

// Gate is the executor that every call goes through.
func (p *Proxy) Gate() *gate.Gate { return p.gate }

// Tools lists the enabled tools by name, as the upstream last defined them.
func (p *Proxy) Tools() []Tool { return p.catalog.tools() }

// Drain ends the HTTP streams that belong to no call, which would hold up a server's shutdown.
func (p *Proxy) Drain() { p.drain() }

// UntilDrained gives a context for a wait that [Proxy.Drain] ends too.
func (p *Proxy) UntilDrained(ctx context.Context) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithCancel(ctx)
	stop := context.AfterFunc(p.draining, cancel)
	return ctx, func() {
		stop()
		cancel()
	}
}

// Close ends every session and its upstream, records how their calls ended, and closes the gate.
func (p *Proxy) Close() error {
	p.drain()
	p.sessions.close()
	if p.gate == nil {
		return nil
	}
	err := p.gate.Close()
	if errors.Is(err, broker.ErrRefused) {
		p.config.Log.Warn("events stay in the journal until this home has a node file that the broker accepts", "cause", broker.ErrRefused)
		return nil
	}
	if errors.Is(err, gate.ErrUnshipped) {
		p.config.Log.Warn("the audit pipeline is away; events are safe in the journal until it is back", "start", p.gate.Node().Home.StartCommand())
		return nil
	}
	return err
}
