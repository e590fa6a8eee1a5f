// Command audit-ingest runs Countersign's pipeline: it stores the gates' events in ClickHouse and seals them.
package main

import (
	"cmp"
	"os"
	"time"

	"github.com/spf13/cobra"

	"github.com/countersign-audit/countersign/cmd/audit-ingest/internal/pipeline"
	"github.com/countersign-audit/countersign/cmd/internal/cli"
	"github.com/countersign-audit/countersign/cmd/internal/inboxserver"
	"github.com/countersign-audit/countersign/internal/home"
	"github.com/countersign-audit/countersign/projections"
	"github.com/countersign-audit/countersign/projections/ingest"
)

// flags are what every sub-command needs to find the servers.
type flags struct {
	home   *cli.HomeFlags
	config pipeline.Config
}

func main() {
	root := &cobra.Command{ //nolint:gosec // the example's password is a placeholder
		Use:   "audit-ingest",
		Short: "Store and seal the events of Countersign's gates",
		Long: `audit-ingest verifies the gates' events, stores them in ClickHouse and seals them.

With no flags it is all that one machine needs: it runs NATS and ClickHouse
itself, on loopback, serves the approvers' inbox, and tells gate-node and report
where they are. The first start fetches the ClickHouse engine with npm.`,
		Example: `  audit-ingest
  audit-ingest --home /var/lib/countersign --activity-retention-days 400
  audit-ingest --team audit.example.com --inbox-url https://audit.example.com
  audit-ingest --witness "$WITNESS_KEY@https://witness.example.org" --tsa https://tsa.example.org
  audit-ingest --alertmanager http://localhost:9093 --thresholds thresholds.yaml
  COUNTERSIGN_CLICKHOUSE=clickhouse://ingest:PASSWORD@db:9000/countersign \
    audit-ingest --nats tls://nats:4222 --nats-syncs --nats-creds ingest.creds`,
		Args: cobra.NoArgs,
	}
	f := &flags{home: cli.AddHomeFlags(root)}
	root.PersistentFlags().StringVar(&f.config.ClickHouse, "clickhouse", "", "`DSN` of your own ClickHouse ($"+projections.EnvClickHouse+")")
	root.PersistentFlags().StringVar(&f.config.Layout.Cluster, "clickhouse-cluster", "", "`name` of the ClickHouse cluster to shard and replicate the tables over")
	own := root.Flags()
	own.StringVar(&f.config.Reader, "clickhouse-reader", "", "read-only `DSN` for report and Grafana ($"+envReader+"; default --clickhouse)")
	own.StringVar(&f.config.Team, "team", "", "let enrolled machines use the embedded NATS, over TLS, at this `host`[:port] (port "+
		pipeline.DefaultTeamPort+" by default); it is remembered until you give \""+pipeline.TeamOff+"\"")
	own.BoolVar(&f.config.MoveToEmbedded, "move-to-embedded", false, "start an embedded server where this home last used your own")
	own.IntVar(&f.config.Replicas, "nats-replicas", 0, "`number` of NATS servers that keep each stream (default 3 in a cluster, else 1)")
	own.DurationVar(&f.config.SealInterval, "seal-interval", ingest.DefaultSealInterval, "longest `time` between two seals")
	retentionDays := own.Uint16("activity-retention-days", 0, "delete level 1 and 2 events after this many `days`; counts and evidence stay (default never)")
	archive := addArchiveFlag(root)
	inboxFlags := inboxserver.AddFlags(root, "inbox-listen", "inbox-url")
	monitoring := addMonitoringFlags(root)
	witnesses := addWitnessFlags(root)
	root.RunE = func(command *cobra.Command, _ []string) error {
		inbox, err := inboxFlags.Config()
		if err != nil {
			return err
		}
		watching, err := monitoring(inbox.Webhooks)
		if err != nil {
			return err
		}
		witnessing, err := witnesses()
		if err != nil {
			return err
		}
		config, err := f.open()
		if err != nil {
			return err
		}
		config.ActivityRetention = time.Duration(*retentionDays) * 24 * time.Hour
		config.Services = append([]pipeline.Service{archive, inboxService(inbox), witnessing}, watching...)
		return pipeline.Run(command.Context(), config)
	}
	root.AddCommand(statusCommand(f), alertsCommand(f), rebuildCommand(f), logKeyCommand(f), eraseCommand(f))
	cli.Main(root)
}

const envReader = projections.EnvClickHouse + "_READER"

// open checks the flags, adds what the environment says, and opens the home.
func (f *flags) open() (pipeline.Config, error) {
	config := f.config
	config.ClickHouse = cmp.Or(config.ClickHouse, os.Getenv(projections.EnvClickHouse))
	config.Reader = cmp.Or(config.Reader, os.Getenv(envReader))
	if err := config.Check(); err != nil {
		return config, err
	}
	options, err := f.home.Options()
	if err != nil {
		return config, err
	}
	config.Broker, config.Log = options.Broker, cli.Log()
	config.Broker.URL = cmp.Or(config.Broker.URL, os.Getenv(home.EnvNATS))
	config.Home, err = home.Open(options)
	return config, err
}
