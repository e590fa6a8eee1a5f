package setup

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/countersign-audit/countersign/cmd/gate-node/internal/proxy"
	"github.com/countersign-audit/countersign/events"
	"github.com/countersign-audit/countersign/gate/inbox"
	"github.com/countersign-audit/countersign/internal/home"
	"github.com/countersign-audit/countersign/internal/node"
	"github.com/countersign-audit/countersign/internal/stream"
	"github.com/countersign-audit/countersign/internal/visible"
	"github.com/countersign-audit/countersign/projections"
)

// checkPatience leaves time for a server to be fetched and started, and for an ingester to seal.
const checkPatience = time.Minute

// A Doctor checks each link from a call to its record.
type Doctor struct {
	Home home.Options
	// Server gives the policy, and the server to check it against if one was named.
	Server func() (proxy.Config, error)
	// TryHook checks an installed hook's flags, and gives its deadline.
	TryHook func(ctx context.Context, flags []string) (time.Duration, error)
	// HooksOnly opens no home, for a machine whose hooks ask a central gate.
	HooksOnly bool
	Out       io.Writer

	node   *node.Node
	failed []string
}

// A link is one check. It gives what it found, or an error and the fix.
type link struct {
	name string
	// needs is the link without which this one can't be checked.
	needs string
	check func(context.Context) (found, fix string, err error)
}

// Run prints a line for each link, and fails if any is broken.
func (d *Doctor) Run(ctx context.Context) error {
	folder, err := os.Getwd()
	if err != nil {
		return err
	}
	links := []link{
		{"home", "", d.checkHome}, {"server", "", d.checkServer}, {"broker", "home", d.checkBroker},
		{"node", "home", d.checkNode}, {"approvers", "home", d.checkApprovers}, {"admins", "home", d.checkAdmins},
		{"inbox", "broker", d.checkInbox},
		{"ingester", "broker", d.checkIngester}, {"tables", "ingester", d.checkTables},
		{"clock", "broker", d.checkClock},
	}
	if d.HooksOnly {
		links = nil
	}
	var unusable []string
	for _, l := range append(links, d.hookLinks(folder)...) {
		if slices.Contains(unusable, l.needs) {
			unusable = append(unusable, l.name)
			d.print("--", l.name, "not checked without the "+l.needs)
			continue
		}
		step, cancel := context.WithTimeout(ctx, checkPatience)
		found, fix, err := l.check(step)
		cancel()
		if err == nil {
			d.print("ok", l.name, found)
			continue
		}
		mark := "warn"
		if _, isCaution := errors.AsType[caution](err); !isCaution {
			mark = "FAIL"
			d.failed = append(d.failed, l.name)
			unusable = append(unusable, l.name)
		}
		d.print(mark, l.name, err.Error())
		d.print("", "fix:", fix)
	}
	if d.node != nil {
		// Whatever could not be shipped has been reported above.
		_ = d.node.Close()
	}
	if len(d.failed) > 0 {
		return fmt.Errorf("needs attention: %s", strings.Join(d.failed, ", "))
	}
	return nil
}

func (d *Doctor) print(mark, name, text string) {
	fmt.Fprintf(d.Out, "%-5s %-10s %s\n", mark, name, visible.Line(text))
}

func (d *Doctor) checkHome(context.Context) (found, fix string, err error) {
	h, err := home.Open(d.Home)
	if err == nil {
		d.node, err = node.Open(h, slog.New(slog.DiscardHandler))
	}
	if err != nil {
		return "", "check --home and --node-file, or restore the named file from a backup", err
	}
	found = fmt.Sprintf("%s; keys, roster and journal open", h.Dir)
	if _, err := os.Stat(h.RootKeyFile); err == nil {
		found += "; the root key is within reach of this OS user"
	}
	return found, "", nil
}

func (d *Doctor) checkServer(ctx context.Context) (found, fix string, err error) {
	config, err := d.Server()
	if err != nil {
		return "", "correct the named setting", err
	}
	if len(config.Upstream.Command) == 0 && config.Upstream.URL == "" {
		return "none named; add -- COMMAND or --upstream URL to check one against the policy", "", nil
	}
	inspection, err := proxy.Inspect(ctx, config)
	return summarize(inspection), "run the server's command by itself, and compare its tools with the policy", err
}

func (d *Doctor) checkBroker(ctx context.Context) (found, fix string, err error) {
	fix = "start the pipeline: " + d.node.Home.StartCommand() + "; for your own NATS, check --nats and its credentials"
	if endpoints, _ := d.node.Home.Endpoints(); endpoints.Broker.Replies != "" {
		fix = "check that this machine reaches " + endpoints.Broker.WithoutCredentials().URL +
			", that audit-ingest runs there, and that gate-node node list has this node there"
	}
	if err = d.node.Flush(ctx); err == nil {
		_, err = d.node.Link.Bucket(ctx, stream.ChallengeBucket)
	}
	if errors.Is(err, stream.ErrRefused) {
		fix = "see on the server that gate-node node list has this node; for your own NATS, give its credentials with --nats or --nats-creds"
	}
	return "it has all that the journal holds", fix, err
}

func (d *Doctor) checkNode(context.Context) (found, fix string, err error) {
	found = fmt.Sprintf("%q is enrolled in deployment %s", d.node.Home.Identity.Name, d.node.Roster().Deployment())
	if slices.Contains(d.failed, "broker") {
		found += ", as far as this home has heard"
	}
	return found, "where the root key is, run: gate-node node add NAME --out FILE; then give --node-file FILE here", d.node.CheckEnrolled()
}

// unanswered tells a question that this NATS user may not ask from one that failed.
func unanswered(usualFix string, cause error) (found, fix string, err error) {
	if errors.Is(cause, stream.ErrNotPermitted) {
		return "", "allow it that subject, as deploy/nats/permissions.conf does", caution{fmt.Errorf("not checked: %w", cause)}
	}
	return "", usualFix, cause
}

func (d *Doctor) checkInbox(ctx context.Context) (found, fix string, err error) {
	running, err := inbox.Running(ctx, d.node.Follower)
	if err != nil {
		return unanswered("see the broker's log", err)
	}
	served := func(origin string) bool {
		return slices.ContainsFunc(running, func(url string) bool { return strings.HasPrefix(url+"/", origin+"/") })
	}
	for _, credential := range d.node.Roster().Members(events.MemberApprover) {
		if passkey := credential.Passkey; passkey != nil && !served(passkey.Origin) {
			return "", "free that address and restart audit-ingest, or run: gate-node inbox --public-url " + passkey.Origin,
				fmt.Errorf("the passkey of %s works only at %s, where no inbox runs", credential.Name, passkey.Origin)
		}
	}
	return cmp.Or(strings.Join(running, ", "), "none runs, and no approver needs one"), "", nil
}

func (d *Doctor) checkIngester(ctx context.Context) (found, fix string, err error) {
	fix = "start audit-ingest, or see its log and: audit-ingest status" + d.node.Home.Flag()
	chain := d.node.Journal.Authorization
	head, err := chain.Head()
	if err != nil {
		return "", fix, err
	}
	seal, err := projections.RequestSeal(ctx, d.node.Link)
	if err != nil {
		return unanswered(fix, err)
	}
	receipts, err := d.node.Link.Bucket(ctx, stream.ReceiptBucket)
	if err != nil {
		return "", fix, err
	}
	stored, err := stream.Receipted(ctx, receipts, d.node.Roster(), chain.Source())
	if err == nil && stored.Sequence < head.Sequence {
		err = fmt.Errorf("it has stored %d of this node's %d authorization events", stored.Sequence, head.Sequence)
	}
	return fmt.Sprintf("it made seal %d, and has stored this node's %d authorization events", seal.Sequence, head.Sequence), fix, err
}

func (d *Doctor) checkTables(ctx context.Context) (found, fix string, err error) {
	fix = "check $" + projections.EnvClickHouse + ", or restart audit-ingest in this home"
	endpoints, err := d.node.Home.Endpoints()
	dsn := cmp.Or(os.Getenv(projections.EnvClickHouse), endpoints.ClickHouse)
	if err != nil || dsn == "" {
		return "not known on this machine; only report needs them", fix, err
	}
	store, err := projections.Open(dsn)
	if err != nil {
		return "", fix, err
	}
	defer store.Close()
	return "report can read ClickHouse", fix, store.Check(ctx)
}
