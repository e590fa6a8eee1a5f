// Package pipeline is what audit-ingest runs: the embedded servers or a
// connection to others, the ingester, and the services beside it.
package pipeline

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"github.com/gofrs/flock"

	"github.com/countersign-audit/countersign/internal/embedded"
	"github.com/countersign-audit/countersign/internal/filelock"
	"github.com/countersign-audit/countersign/internal/home"
	"github.com/countersign-audit/countersign/internal/node"
	"github.com/countersign-audit/countersign/internal/stream"
	"github.com/countersign-audit/countersign/projections"
	"github.com/countersign-audit/countersign/projections/archiver"
	"github.com/countersign-audit/countersign/projections/ingest"
)

// Config says which servers to use, and how. With only Home and Log, both are embedded.
type Config struct {
	Home *home.Home
	// Broker is the operator's own NATS, if any.
	Broker stream.Broker
	// Team is the address at which other machines are offered the embedded broker, or [TeamOff]. By default it stays as it was.
	Team string
	// ClickHouse is the DSN of the operator's own. Reader is the DSN that other commands are given; by default the same.
	ClickHouse, Reader string
	// MoveToEmbedded lets an embedded server take the place of the operator's own.
	MoveToEmbedded    bool
	Layout            projections.Layout
	Replicas          int
	SealInterval      time.Duration
	ActivityRetention time.Duration
	// Services run beside the ingester, and start in this order.
	Services []Service
	Log      *slog.Logger
}

// Check refuses settings that can't work, by the names of their flags.
func (c Config) Check() error {
	switch {
	case c.ClickHouse == "" && (c.Layout.Cluster != "" || c.Reader != ""):
		return errors.New("--clickhouse-cluster and --clickhouse-reader need --clickhouse")
	case c.SealInterval < time.Second:
		return errors.New("--seal-interval must be at least 1s")
	case c.Replicas < 0 || c.Replicas > 5:
		return errors.New("--nats-replicas must be from 1 to 5")
	}
	_, err := parseTeam(c.Team)
	return err
}

// A Service starts something beside the ingester, and returns once it serves. It may add to the
// pipeline's Endpoints, which are published afterwards. Its stop is called before the last seal.
type Service func(ctx context.Context, p *Pipeline) (stop func(), err error)

// Background runs a service's work until ctx ends or stop is called. Stop waits for the work to return.
func Background(ctx context.Context, work func(context.Context)) (stop func()) {
	ctx, cancel := context.WithCancel(ctx)
	var running sync.WaitGroup
	running.Go(func() { work(ctx) })
	return func() {
		cancel()
		running.Wait()
	}
}

// A Pipeline is the running parts, for services to use.
type Pipeline struct {
	Config
	Endpoints home.Endpoints
	Node      *node.Node
	Store     *projections.Store
	Ingester  *ingest.Ingester
	// Archiver is set by its service, for those that start after it.
	Archiver *archiver.Archiver
	locked   bool
	// AfterLastSeal, if a service sets it, is called once the ingester has closed, while the store is still open.
	AfterLastSeal func()
	// stops undo the start, last first.
	stops []func() error
}

// Run serves until ctx ends.
func Run(ctx context.Context, config Config) error {
	p := &Pipeline{Config: config}
	err := p.start(ctx)
	if err == nil {
		if team := p.Endpoints.Team.URL; team != "" {
			p.Log.Info("other machines can join, with a file from: gate-node node add NAME --out FILE", "at", team)
		}
		p.Log.Info("ready", "home", p.Home.Dir, "inbox", p.Endpoints.Inbox, "deployment", p.Home.Identity.Deployment)
		<-ctx.Done()
		p.Log.Info("stopping")
	} else if ctx.Err() != nil {
		// Being told to stop during the start is no failure.
		err = nil
	}
	p.stop()
	return err
}

func (p *Pipeline) start(ctx context.Context) error {
	// What a start publishes would go before this node's file, and before any that replaces it.
	if _, err := p.Home.Identity.Sealer(); err != nil {
		return fmt.Errorf("%w; or %s", err, home.RunOnServer)
	}
	if err := p.lock(ctx); err != nil {
		return err
	}
	// An unreadable file is about to be replaced.
	previous, _ := p.Home.Endpoints()
	if previous.OwnClickHouse && p.ClickHouse == "" && !p.MoveToEmbedded {
		return forgotten("ClickHouse", "--clickhouse")
	}
	if err := p.findBroker(previous); err != nil {
		return err
	}
	if err := p.openStore(ctx); err != nil {
		return err
	}
	// The inbox goes back to the port that it had.
	p.Endpoints.Inbox = previous.Inbox
	// The node and the ingester find the broker as every other command does.
	if err := p.Home.PublishEndpoints(p.Endpoints); err != nil {
		return err
	}
	if err := p.startIngester(ctx); err != nil {
		return err
	}
	for _, service := range p.Services {
		stop, err := service(ctx, p)
		if err != nil {
			return err
		}
		p.onStop(stop)
	}
	return p.Home.PublishEndpoints(p.Endpoints)
}

// forgotten keeps an empty embedded server from starting in the place of one that holds the record.
func forgotten(server, flag string) error {
	return fmt.Errorf("this home last ran on your own %s: give %s again, or --move-to-embedded to leave that server and what it holds",
		server, flag)
}

func (p *Pipeline) onStop(stop func()) {
	p.stops = append(p.stops, func() error { stop(); return nil })
}

// stop only logs what fails: whatever was left undone, the next start does.
func (p *Pipeline) stop() {
	for _, stop := range slices.Backward(p.stops) {
		if err := stop(); err != nil {
			p.Log.Warn("while stopping", "cause", err)
		}
	}
}

var errRunning = errors.New("another audit-ingest is running on this home")

// lock keeps a second audit-ingest off the home. It waits a moment, for one that has just been killed.
func (p *Pipeline) lock(ctx context.Context) error {
	if p.locked {
		return nil
	}
	lock := flock.New(filepath.Join(p.Home.Dir, "audit-ingest.lock"))
	brief, cancel := context.WithTimeout(ctx, 500*time.Millisecond)
	defer cancel()
	_, err := lock.TryLockContext(brief, 20*time.Millisecond)
	if errors.Is(err, context.DeadlineExceeded) {
		return fmt.Errorf("%w, %s: %s has its lock; end that first, or give this one another --home",
			errRunning, p.Home.Dir, filelock.Holder(lock.Path()))
	}
	p.stops = append(p.stops, lock.Close)
	p.locked = err == nil
	return err
}

func (p *Pipeline) openStore(ctx context.Context) error {
	writer, reader := p.ClickHouse, cmp.Or(p.Reader, p.ClickHouse)
	if writer == "" {
		engine, err := embedded.StartEngine(ctx, embedded.EngineOptions{Dir: p.Home.TablesDir(), Log: p.Log})
		if err != nil {
			return err
		}
		p.onStop(engine.Close)
		writer, reader = engine.WriterDSN(), engine.ReaderDSN()
		p.Endpoints.Archive = writer
	}
	p.Endpoints.ClickHouse = p.Layout.DSN(reader)
	p.Endpoints.OwnClickHouse = p.ClickHouse != ""
	return p.connect(writer)
}

func (p *Pipeline) connect(dsn string) (err error) {
	if p.Store, err = projections.Open(p.Layout.DSN(dsn)); err == nil {
		p.stops = append(p.stops, p.Store.Close)
	}
	return err
}

func (p *Pipeline) startIngester(ctx context.Context) (err error) {
	if p.Node, err = node.Open(p.Home, p.Log); err != nil {
		return err
	}
	p.stops = append(p.stops, p.Node.Close)
	p.onStop(func() {
		if p.AfterLastSeal != nil {
			p.AfterLastSeal()
		}
	})
	p.Ingester, err = ingest.Start(ctx, ingest.Config{
		Node: p.Node, Store: p.Store, Layout: p.Layout, Replicas: p.Replicas,
		SealInterval: p.SealInterval, ActivityRetention: p.ActivityRetention, Log: p.Log,
	})
	if err == nil {
		p.stops = append(p.stops, p.Ingester.Close)
	}
	return err
}
