package main

import (
	"context"
	"fmt"
	"io"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"github.com/countersign-audit/countersign/cmd/audit-ingest/internal/pipeline"
	"github.com/countersign-audit/countersign/cmd/internal/cli"
	"github.com/countersign-audit/countersign/gate"
	"github.com/countersign-audit/countersign/projections/archiver"
)

const retentionFlag = "arguments-retention-days"

// addArchiveFlag gives the service that keeps what approvers saw.
func addArchiveFlag(root *cobra.Command) pipeline.Service {
	given := root.Flags().Uint16(retentionFlag, 0, fmt.Sprintf("keep what approvers saw for this many `days`; "+
		"0 keeps nothing, and deletes what is kept (default as last given, else %d)", archiver.DefaultRetentionDays))
	return func(ctx context.Context, p *pipeline.Pipeline) (func(), error) {
		// A forgotten flag must neither delete what was to be kept, nor keep what was not.
		if root.Flags().Changed(retentionFlag) {
			if err := p.Home.KeepArchiveRetention(*given); err != nil {
				return nil, err
			}
		}
		days, err := p.Home.ArchiveRetention(archiver.DefaultRetentionDays)
		if err != nil {
			return nil, fmt.Errorf("%w; give --%s", err, retentionFlag)
		}
		if days != archiver.DefaultRetentionDays {
			p.Log.Info("arguments are kept as --"+retentionFlag+" last said", "days", days)
		}
		archive, err := p.Store.OpenArchive()
		if err != nil {
			return nil, err
		}
		retention := time.Duration(days) * 24 * time.Hour
		p.Archiver = archiver.New(archiver.Config{Node: p.Node, Archive: archive, Retention: retention, Log: p.Log})
		return pipeline.Background(ctx, func(ctx context.Context) {
			defer archive.Close()
			p.Archiver.Run(ctx)
		}), nil
	}
}

func eraseCommand(f *flags) *cobra.Command {
	return &cobra.Command{
		Use:   "erase ID...",
		Short: "Erase calls' arguments from the archive and the broker",
		Long: `erase removes what the approvers of these challenges saw from the archive and the
broker, and returns once it has left their files. It can't be undone.

The evidence stays whole, and gains an arguments-erased event for each call. A call
that still waits can no longer be approved. audit-ingest may be running or not.`,
		Example: `  audit-ingest erase 01JC8Y3T5W7QK2M4N6P8R0S1VX
  audit-ingest erase 01JC8Y3T5W7QK2M4N6P8R0S1VX --clickhouse "$WRITER_DSN"`,
		Args: cobra.MinimumNArgs(1),
		RunE: func(command *cobra.Command, typed []string) error {
			var ids []string
			for _, text := range typed {
				id, err := cli.ParseChallengeID(text)
				if err != nil {
					return err
				}
				ids = append(ids, id)
			}
			slices.Sort(ids)
			config, err := f.open()
			if err != nil {
				return err
			}
			erasures, err := pipeline.Erase(command.Context(), config, gate.OSUser().ID, slices.Compact(ids))
			if err != nil {
				return err
			}
			for _, erasure := range erasures {
				printErasure(command.OutOrStdout(), erasure)
			}
			return nil
		},
	}
}

func printErasure(w io.Writer, erasure archiver.Erasure) {
	if erasure.Excerpt {
		fmt.Fprintf(w, "%s is from before the archive. "+
			"Its signed event holds an excerpt of the arguments, which can't be erased.\n", erasure.ID)
		return
	}
	fmt.Fprintf(w, "Erased the arguments of %s.\n", erasure.ID)
	if len(erasure.Recorded) > 0 {
		fmt.Fprintf(w, "Its signed event keeps the values of %q, as the policy's record asked.\n", erasure.Recorded)
	}
}
