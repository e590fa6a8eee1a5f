package e2e

import (
	"context"
	"encoding/json"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/countersign-audit/countersign/events"
	"github.com/countersign-audit/countersign/evidence"
	"github.com/countersign-audit/countersign/gate"
	"github.com/countersign-audit/countersign/gate/gatetest"
	"github.com/countersign-audit/countersign/internal/home"
	"github.com/countersign-audit/countersign/internal/testkit/testbed"
)

// erase makes the level-3 call for one table.
func erase(t *testing.T, g *gate.Gate, table, token string) gate.Decision {
	call := gate.Call{Tool: "erase", Token: token, Arguments: fmt.Appendf(nil, `{"table":%q}`, table), Caller: gate.Caller{ID: "agent"}}
	decision, err := g.Execute(t.Context(), call, func(context.Context, json.RawMessage) error { return nil })
	require.NoError(t, err)
	return decision
}

// shell runs a script with the home and a place for its backup in $HOME_DIR and $BACKUP.
func (s auditedSite) shell(backup, script string) {
	command := testbed.Command("sh", "-ec", script)
	command.Env = append(command.Env, "HOME_DIR="+s.Home, "BACKUP="+backup)
	testbed.Output(s.t, command)
}

// otherHome opens the same server's gate in another home.
func (s auditedSite) otherHome(options home.Options) *gate.Gate {
	g, err := gate.Open(gate.Config{
		Name: "records", Home: options, Log: slog.New(slog.DiscardHandler),
		Tools: []gate.Tool{{Name: "note", Level: gate.Caution}, {Name: "erase", Level: gate.ApprovalRequired}},
	})
	require.NoError(s.t, err)
	s.t.Cleanup(func() { _ = g.Close() })
	return g
}

func findingKinds(findings []evidence.Finding) (kinds []evidence.Kind) {
	for _, finding := range findings {
		kinds = append(kinds, finding.Kind)
	}
	return kinds
}

func TestARestoredHomeRunsNothingAgain(t *testing.T) {
	for name, c := range map[string]struct {
		restore string
		// keepsTables is set if what was recorded after the backup survives.
		keepsTables bool
	}{
		"whole":        {restore: `rm -r "$HOME_DIR"; mkdir "$HOME_DIR"; tar -C "$HOME_DIR" -xf "$BACKUP"`},
		"over the top": {restore: `tar -C "$HOME_DIR" -xf "$BACKUP"`, keepsTables: true},
	} {
		t.Run(name, func(t *testing.T) {
			s, running := newOperatedSite(t)
			backup := filepath.Join(t.TempDir(), "backup.tar")
			restart := func(script string) {
				require.Zero(t, running.Stop())
				s.shell(backup, script)
				running = s.StartPipeline()
			}
			testbed.Output(t, s.GateNode("apikey", "add", "leaked"))
			other := filepath.Join(t.TempDir(), "other.json")
			testbed.Output(t, s.GateNode("node", "add", "other", "--out", other))
			g := s.openGate(nil)
			a, b := erase(t, g, "a", ""), erase(t, g, "b", "")
			s.Approve(a.ID, s.key)
			s.Approve(b.ID, s.key)
			require.NoError(t, g.Close())
			restart(`tar -C "$HOME_DIR" -cf "$BACKUP" .`)

			g = s.openGate(nil)
			require.True(t, erase(t, g, "a", a.Token).Allowed, "a backup costs no open challenge")
			s.Deny(b.ID, s.key, "No.")
			testbed.Output(t, s.GateNode("apikey", "remove", "leaked"))
			require.NoError(t, g.Close())
			elsewhere := home.Options{Dir: t.TempDir(), NodeFile: other}
			if !c.keepsTables {
				require.NoError(t, s.otherHome(elsewhere).Close())
			}
			restart(c.restore)
			if c.keepsTables {
				require.NotContains(t, testbed.Output(t, s.GateNode("apikey", "list")), "leaked", "the tables had the newer roster")
			}

			for _, g := range []*gate.Gate{s.otherHome(elsewhere), s.openGate(nil)} {
				for table, held := range map[string]gate.Decision{"a": a, "b": b} {
					again := erase(t, g, table, held.Token)
					require.False(t, again.Allowed)
					require.NotEqual(t, held.ID, again.ID)
				}
				require.Empty(t, g.Node().Roster().Named(events.MemberAPIKey, "leaked"))
				require.NoError(t, g.Close())
			}
			s.work(1)

			status := 0
			if !c.keepsTables {
				status = 4
			}
			_, r := s.report(status)
			require.Empty(t, r.Exceptions)
			require.Contains(t, findingKinds(r.Observations), evidence.HomeRestored)
			if c.keepsTables {
				require.Equal(t, 2, r.Challenges.Consumed)
				require.Equal(t, 1, r.Challenges.Denied)
			} else {
				require.Equal(t, evidence.EvidenceIncomplete, r.Result, "the record of the first run went with the home")
			}
		})
	}
}

func TestARestoredServersReportWaitsForTheNodesThatKnowMore(t *testing.T) {
	s, running := newOperatedSite(t)
	backup, laptop := filepath.Join(t.TempDir(), "backup.tar"), home.Options{Dir: t.TempDir(), NodeFile: filepath.Join(t.TempDir(), "laptop.json")}
	testbed.Output(t, s.GateNode("node", "add", "laptop", "--out", laptop.NodeFile))
	var stopped time.Time
	for _, script := range []string{`tar -C "$HOME_DIR" -cf "$BACKUP" .`, `rm -r "$HOME_DIR"; mkdir "$HOME_DIR"; tar -C "$HOME_DIR" -xf "$BACKUP"`} {
		g := s.otherHome(laptop)
		s.authorize(g)
		require.NoError(t, g.Close())
		require.Zero(t, running.Stop())
		stopped = time.Now()
		s.shell(backup, script)
		// After a real restore, too, a seal is due at once.
		time.Sleep(time.Second)
		running = s.StartPipeline("--seal-interval", "1s")
	}

	for _, period := range [][]string{nil, {"--to", stopped.Format(time.RFC3339Nano)}} {
		_, r := s.report(4, period...)
		require.Len(t, r.Gaps, 1)
		require.Equal(t, "laptop", r.Gaps[0].Node)
		require.Contains(t, r.Gaps[0].Detail, "a backup of 20", "the server has no event of its own to date it by")
	}

	require.NoError(t, s.otherHome(laptop).Close())
	result := testbed.Run(t, s.Report("--out", t.TempDir()))
	require.Zero(t, result.Status, result.Stdout)
	require.Contains(t, result.Stdout, "released 2,")
	require.Contains(t, result.Stdout, "It does not speak for what was lost when a home was restored")
	require.Contains(t, result.Stdout, "The tables were in the copy too")
}

func TestANodeEnrolledAfterTheBackupComesBackWithItsRoster(t *testing.T) {
	s, running := newOperatedSite(t)
	backup, laptop := filepath.Join(t.TempDir(), "backup.tar"), home.Options{Dir: t.TempDir(), NodeFile: filepath.Join(t.TempDir(), "laptop.json")}
	require.Zero(t, running.Stop())
	s.shell(backup, `tar -C "$HOME_DIR" -cf "$BACKUP" .`)
	running = s.StartPipeline()
	testbed.Output(t, s.GateNode("node", "add", "laptop", "--out", laptop.NodeFile))
	g := s.otherHome(laptop)
	s.authorize(g)
	require.NoError(t, g.Close())
	require.Zero(t, running.Stop())
	s.shell(backup, `rm -r "$HOME_DIR"; mkdir "$HOME_DIR"; tar -C "$HOME_DIR" -xf "$BACKUP"`)
	s.StartPipeline()

	s.shell(filepath.Join(laptop.Dir, "roster.jsonl"), `cp "$BACKUP" "$HOME_DIR"`)
	s.report(4)
	require.NoError(t, s.otherHome(laptop).Close())
	_, r := s.report(0)
	require.Len(t, r.Authorizations, 1)
}

func TestAForkedRosterHealsAndTheReportSaysThatItForked(t *testing.T) {
	s, running := newOperatedSite(t)
	testbed.Output(t, s.GateNode("apikey", "add", "leaked"))
	second := s.Join("second")
	rootKey := filepath.Join(t.TempDir(), "root.key")
	require.NoError(t, os.Rename(filepath.Join(s.Home, "root.key"), rootKey))
	require.Zero(t, running.Stop())

	testbed.Output(t, second.GateNode("apikey", "remove", "leaked", "--root-key", rootKey))
	testbed.Output(t, s.GateNode("apikey", "add", "fresh", "--root-key", rootKey))
	s.StartPipeline()
	require.Contains(t, testbed.Run(t, second.GateNode("apikey", "list")).Stderr, `remove apikey "leaked". To merge them, run: gate-node roster repair`)
	require.NotContains(t, testbed.Output(t, s.GateNode("apikey", "list")), "leaked")
	s.work(1)

	testbed.Output(t, second.GateNode("roster", "repair", "--root-key", rootKey))
	for _, site := range []*testbed.Site{s.Site, second} {
		listed := testbed.Run(t, site.GateNode("apikey", "list"))
		require.Empty(t, listed.Stderr)
		require.NotContains(t, listed.Stdout, "leaked")
		require.Contains(t, listed.Stdout, "fresh")
	}
	s.work(1)
	_, r := s.report(3)
	require.Len(t, r.Authorizations, 2)
	require.Equal(t, []evidence.Kind{evidence.Fork}, findingKinds(r.Exceptions))
}

func TestAuditIngestMustBeToldThatAnotherNATSSyncs(t *testing.T) {
	broker, site := gatetest.StartBroker(t), testbed.NewSite(t)
	refused := testbed.Run(t, site.AuditIngest("--nats", broker.URL))
	require.Equal(t, 1, refused.Status)
	require.Contains(t, refused.Stderr, "sync_interval: always")
	site.Join("ingest", "--sealer", "--nats", broker.URL, "--nats-syncs").StartPipeline()
}
