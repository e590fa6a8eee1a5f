// Package audit carries out what the report command is asked: it collects evidence from
// a running deployment, has it verified, writes the reports, and answers searches.
package audit

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"os"
	"time"

	"github.com/countersign-audit/countersign/cmd/report/internal/analysis"
	"github.com/countersign-audit/countersign/events"
	"github.com/countersign-audit/countersign/evidence"
	"github.com/countersign-audit/countersign/evidence/collect"
	"github.com/countersign-audit/countersign/internal/home"
	"github.com/countersign-audit/countersign/internal/words"
	"github.com/countersign-audit/countersign/projections"
)

const (
	// inTransit is time for events that are on their way to arrive.
	inTransit = 300 * time.Millisecond
	// nearlyOver is how long a report waits for its period to end.
	nearlyOver = 5 * time.Second
)

// A Deployment is a home and its store.
type Deployment struct {
	// Disclosing is for [Deployment.Report], and by default discloses nothing.
	Disclosing Disclosing
	// Filing labels the reports.
	Filing analysis.Filing

	home   *home.Home
	pinned events.Position
	store  *projections.Store
	// archiveDSN is set if the home names another user for the archive than for the store.
	archiveDSN string
}

// Connect reaches the store at dsn or, if that is empty, the one that the environment or the home names.
func Connect(ctx context.Context, h *home.Home, dsn string) (*Deployment, error) {
	endpoints, err := h.Endpoints()
	if err != nil {
		return nil, err
	}
	given := cmp.Or(dsn, os.Getenv(projections.EnvClickHouse))
	if err := h.CheckTables(cmp.Or(given, endpoints.ClickHouse)); err != nil {
		return nil, err
	}
	if given == "" && endpoints.ClickHouse == "" {
		return nil,
			fmt.Errorf("%w, %s; start it with %q, or give --clickhouse", home.ErrNoPipeline, h.Dir, h.StartCommand())
	}
	store, err := projections.Open(cmp.Or(given, endpoints.ClickHouse))
	if err != nil {
		return nil, err
	}
	if err := store.Check(ctx); err != nil {
		store.Close()
		if given == "" {
			err = fmt.Errorf("%w; if the pipeline is not running, start it with %q", err, h.StartCommand())
		}
		return nil, err
	}
	d := &Deployment{home: h, store: store}
	if given == "" {
		d.archiveDSN = endpoints.Archive
	}
	return d, nil
}

// Trust has the reports made under an auditor's anchor, which must be this deployment's.
func (d *Deployment) Trust(anchor string) error {
	fingerprint, pinned, err := evidence.ParseAnchor(anchor)
	if err != nil {
		return err
	}
	if fingerprint != d.home.Identity.Deployment {
		return fmt.Errorf("that is not this deployment's fingerprint, which is %s", d.home.Identity.Deployment)
	}
	d.pinned = pinned
	return nil
}

// Close ends the connection to the store.
func (d *Deployment) Close() error { return d.store.Close() }

// Report writes a period's evidence file and reports into a folder. The report
// is what the verifier makes of that file, so the store has no say in the result.
func (d *Deployment) Report(ctx context.Context, period evidence.Period, dir string, meter *Meter) (Outcome, error) {
	if now := d.home.Clock.Now(); period.From.After(now) {
		return Outcome{}, fmt.Errorf("the period has not begun: it starts at %s, and it is now %s",
			words.Instant(period.From), words.Instant(now.Truncate(time.Second)))
	}
	out, err := newFolder(dir)
	if err != nil {
		return Outcome{}, err
	}
	defer out.discard()
	request := collect.Request{Deployment: d.home.Identity.Deployment, Period: period, Progress: meter.Count}
	if request.Fresh, err = d.freshSeal(ctx, period, meter); err != nil {
		meter.Warn("no fresh seal: %v", err)
	} else if err := d.awaitEndorsers(ctx, period, request.Fresh, meter); err != nil {
		return Outcome{}, err
	}
	request.Now = d.home.Clock.Now()
	path, err := out.stage(EvidenceFile, func(w io.Writer) error {
		return collect.File(ctx, w, Store{d.store}, request)
	})
	if err != nil {
		return Outcome{}, err
	}
	options := evidence.Options{Trust: request.Deployment, Pinned: d.pinned, Progress: meter.Count}
	verdict, err := verifyPath(ctx, path, options)
	// The sample is known only now. What is disclosed is then verified like the rest.
	if err == nil && !d.Disclosing.IsZero() {
		meter.Stage("reading the archive")
		path, err = d.disclose(ctx, out, verdict, d.Disclosing)
		if err == nil {
			verdict, err = verifyPath(ctx, path, options)
		}
	}
	if err != nil {
		return Outcome{}, err
	}
	r := analysis.Of(verdict).FiledAs(d.Filing)
	files, err := out.publish(r, meter)
	return Outcome{Report: r, Files: files}, err
}

// freshSeal gives the sequence of a new seal, or zero if the stored ones reach well past the period.
func (d *Deployment) freshSeal(ctx context.Context, period evidence.Period, meter *Meter) (uint64, error) {
	last, err := d.lastSeal(ctx)
	if err != nil || (last != nil && d.suffices(last, period)) {
		return 0, err
	}
	meter.Stage("waiting for a fresh seal")
	var wait time.Duration
	if left := period.To.Sub(d.home.Clock.Now()); !period.ToNow && left > 0 && left < nearlyOver {
		wait = left
	}
	link := d.home.Link()
	defer link.Close()
	var fresh events.Position
	// A heartbeat can overtake the events that it counts. They are then a moment behind, and no gap.
	for attempts, overtaken := 3, true; attempts > 0 && overtaken; attempts-- {
		time.Sleep(wait)
		if fresh, err = projections.RequestSeal(ctx, link); err != nil {
			return 0, err
		}
		if last, err = d.lastSeal(ctx); err != nil {
			return 0, err
		}
		wait, overtaken = inTransit, last != nil && awaitsEvents(last)
	}
	return fresh.Sequence, nil
}

// suffices reports whether a period needs no newer seal. A last seal that is not from just now may be misdated,
// and only a later one would say so.
func (d *Deployment) suffices(last *events.Event, period evidence.Period) bool {
	age := d.home.Clock.Now().Sub(last.Time)
	recent := age >= 0 && age < 2*events.ClockTolerance
	return recent && !period.ToNow && last.Time.After(period.To.Add(collect.SettleLimit))
}

// lastSeal is unverified. It only decides whether to ask for another.
func (d *Deployment) lastSeal(ctx context.Context) (*events.Event, error) {
	return d.store.LastRecord(ctx, events.SealsSource, 0, projections.End, func(*events.Event) bool { return true })
}

func awaitsEvents(seal *events.Event) bool {
	sealed, _ := events.Decode[events.Sealed](seal)
	for _, node := range sealed.Nodes {
		if node.Claimed > node.Authorization.Sequence {
			return true
		}
	}
	return false
}

// A Store is the projections as an [collect.Store].
type Store struct{ *projections.Store }

// Activity adds up each tool's callers and levels.
func (s Store) Activity(ctx context.Context, from, to time.Time) ([]evidence.ToolActivity, error) {
	rows, err := s.Store.Activity(ctx, from, to)
	var tools []evidence.ToolActivity
	for _, row := range rows {
		if last := len(tools) - 1; last < 0 || tools[last].Server != row.Server || tools[last].Tool != row.Tool {
			tools = append(tools, evidence.ToolActivity{Server: row.Server, Tool: row.Tool})
		}
		tool := &tools[len(tools)-1]
		tool.Executed += row.Executed
		tool.Failed += row.Failed
	}
	return tools, err
}
