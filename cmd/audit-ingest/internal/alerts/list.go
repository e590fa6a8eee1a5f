package alerts

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"time"

	"github.com/countersign-audit/countersign/cmd/audit-ingest/internal/pipeline"
	"github.com/countersign-audit/countersign/cmd/internal/cli"
	"github.com/countersign-audit/countersign/events"
	"github.com/countersign-audit/countersign/internal/home"
	"github.com/countersign-audit/countersign/projections"
	"github.com/countersign-audit/countersign/projections/monitoring"
)

// staleAfter is several missed evaluations.
const staleAfter = 6 * longestRest

// A Listing says which alerts to print, and how.
type Listing struct {
	JSON bool
	// Resolved adds the alerts that ended within this time.
	Resolved time.Duration
}

// Print lists a deployment's alerts, the most urgent first.
func (l Listing) Print(ctx context.Context, out io.Writer, config pipeline.Config) error {
	if l.Resolved < 0 {
		return errors.New("--resolved is negative")
	}
	endpoints, err := config.Home.Endpoints()
	if err != nil {
		return err
	}
	dsn := cmp.Or(config.ClickHouse, endpoints.ClickHouse)
	if err := config.Home.CheckTables(dsn); err != nil {
		return err
	}
	alerts, evaluated, err := l.load(ctx, dsn)
	if err != nil {
		return fmt.Errorf("%w; is the pipeline running? Start it with: %s", err, config.Home.StartCommand())
	}
	if !evaluated.IsZero() && time.Since(evaluated) > staleAfter {
		config.Log.Warn("this list is out of date: no audit-ingest is evaluating the rules", "last_evaluated", evaluated)
	}
	if l.JSON {
		return printJSON(out, alerts, origin{deployment: config.Home.Identity.Deployment, inbox: endpoints.Inbox})
	}
	return printTable(out, alerts)
}

func (l Listing) load(ctx context.Context, dsn string) (alerts []monitoring.Alert, evaluated time.Time, err error) {
	if dsn == "" {
		return nil, evaluated, home.ErrNoPipeline
	}
	store, err := projections.Open(dsn)
	if err != nil {
		return nil, evaluated, err
	}
	defer store.Close()
	since := time.Now().Add(-l.Resolved)
	if alerts, err = monitoring.LoadAlerts(ctx, store, since); err != nil {
		return nil, evaluated, err
	}
	alerts = slices.DeleteFunc(alerts, func(a monitoring.Alert) bool { return !a.Firing() && a.ResolvedAt.Before(since) })
	slices.SortFunc(alerts, byUrgency)
	progress, err := monitoring.LastProgress(ctx, store, time.Now().Add(events.ClockTolerance))
	return alerts, progress.At, err
}

func printJSON(out io.Writer, alerts []monitoring.Alert, from origin) error {
	var views []view
	for _, alert := range alerts {
		views = append(views, viewOf(alert, from))
	}
	return cli.WriteJSON(out, views)
}

func printTable(out io.Writer, alerts []monitoring.Alert) error {
	if len(alerts) == 0 {
		_, err := fmt.Fprintln(out, "No alerts.")
		return err
	}
	table := cli.NewTable(out)
	table.Row("STATUS", "SEVERITY", "RULE", "SINCE", "ABOUT")
	for _, alert := range alerts {
		var about []string
		for _, fact := range facts(alert) {
			about = append(about, fact.Label+" "+fact.Value)
		}
		since := alert.StartedAt.UTC().Format(time.RFC3339)
		table.Row(status(alert), alert.Severity, alert.Rule, since, strings.Join(about, ", "))
	}
	return table.Flush()
}
