package pipeline

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/countersign-audit/countersign/events"
	"github.com/countersign-audit/countersign/events/roster"
	"github.com/countersign-audit/countersign/internal/home"
	"github.com/countersign-audit/countersign/projections"
	"github.com/countersign-audit/countersign/projections/ingest"
)

// A Status is the state of a deployment's pipeline. It is read from the servers, and is not evidence.
type Status struct {
	Deployment events.Hash `json:"deployment"`
	// Pending counts the messages that wait on the streams, and LagSeconds is the age of the oldest.
	Pending    uint64             `json:"pending"`
	LagSeconds float64            `json:"lag_seconds"`
	Lanes      []projections.Lane `json:"lanes"`
	Ingesters  ingest.Holders     `json:"ingesters"`
	// LastSeal is zero before the first seal.
	LastSeal   SealStatus                `json:"last_seal,omitzero"`
	Witnesses  []projections.Endorser    `json:"witnesses"`
	Nodes      []NodeStatus              `json:"nodes"`
	Forks      []ForkStatus              `json:"forks"`
	Quarantine []projections.Quarantined `json:"quarantine"`
	// ClickHouse is for Grafana. It has a password only on request, and only that of the embedded engine's read-only user.
	ClickHouse projections.Address `json:"clickhouse"`
	Inbox      string              `json:"inbox,omitempty"`

	embedded bool
}

// A SealStatus names a seal.
type SealStatus struct {
	Sequence uint64    `json:"sequence"`
	Time     time.Time `json:"time"`
}

// A NodeStatus is what is stored of one journal.
type NodeStatus struct {
	Journal       string      `json:"journal"`
	Name          string      `json:"name"`
	Version       string      `json:"version,omitempty"`
	LastContact   time.Time   `json:"last_contact"`
	Authorization ChainStatus `json:"authorization"`
	Activity      ChainStatus `json:"activity"`
	// Running counts the gate processes that send heartbeats, and Silent those that ceased to in the last day without a stop.
	Running uint64 `json:"running"`
	Silent  uint64 `json:"silent"`
}

// A ChainStatus is a chain's known length, and how many of its events are not stored.
type ChainStatus struct {
	Length  uint64 `json:"length"`
	Missing uint64 `json:"missing"`
}

// A ForkStatus is one of the signed events that share a place in a chain.
type ForkStatus struct {
	Source   string      `json:"source"`
	Sequence uint64      `json:"sequence"`
	Hash     events.Hash `json:"hash"`
}

// ReadStatus asks the servers that the home, or config, names.
func ReadStatus(ctx context.Context, config Config, withPassword bool) (*Status, error) {
	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	h := config.Home
	published, err := h.Endpoints()
	if err != nil {
		return nil, err
	}
	dsn := cmp.Or(config.ClickHouse, published.ClickHouse)
	if err := h.CheckTables(dsn); err != nil {
		return nil, err
	}
	status := &Status{Deployment: h.Identity.Deployment, Inbox: published.Inbox}
	if err := status.readBroker(ctx, h); err != nil {
		return nil, h.Unanswered(err)
	}
	if dsn == "" {
		return nil, fmt.Errorf("this home knows no ClickHouse; give --clickhouse or set %s", projections.EnvClickHouse)
	}
	store, err := projections.Open(dsn)
	if err != nil {
		return nil, err
	}
	defer store.Close()
	status.ClickHouse = store.Address()
	_, isEmbedded := config.embeddedWriter(published)
	status.embedded = isEmbedded && config.ClickHouse == ""
	switch {
	case !withPassword:
		status.ClickHouse.Password = ""
	case !status.embedded:
		return nil, errors.New("--show-password is only for the embedded ClickHouse; give Grafana a read-only user of your own")
	}
	members, err := h.Roster()
	if err != nil {
		return nil, err
	}
	if err := status.readStore(ctx, store, members); err != nil {
		return nil, fmt.Errorf("ClickHouse at %s: %w", status.ClickHouse.Server, err)
	}
	return status, nil
}

func (s *Status) readBroker(ctx context.Context, h *home.Home) (err error) {
	link := h.Link()
	defer link.Close()
	if s.Lanes, err = ingest.ReadLanes(ctx, link, h.Clock); err != nil {
		return err
	}
	for _, lane := range s.Lanes {
		s.Pending += lane.Pending
		s.LagSeconds = max(s.LagSeconds, lane.Lag().Round(time.Millisecond).Seconds())
	}
	s.Ingesters, err = ingest.ReadHolders(ctx, link)
	return err
}

func (s *Status) readStore(ctx context.Context, store *projections.Store, members *roster.Roster) error {
	if err := store.Check(ctx); err != nil {
		return err
	}
	chains, err := store.Chains(ctx)
	if err != nil {
		return err
	}
	now := time.Now()
	liveness, err := store.Liveness(ctx, now.Add(-24*time.Hour), now)
	if err != nil {
		return err
	}
	if seals, ok := chains[events.SealsSource]; ok {
		s.LastSeal = SealStatus{seals.Head().Sequence, seals.LastTime}
	}
	s.Nodes = nodeStatuses(chains, liveness, members)
	forks, err := store.Forks(ctx)
	if err != nil {
		return err
	}
	for _, fork := range forks {
		s.Forks = append(s.Forks, ForkStatus{fork.Source, fork.Sequence, fork.Hash})
	}
	if s.Witnesses, err = store.Endorsers(ctx); err != nil {
		return err
	}
	s.Quarantine, err = store.Quarantined(ctx, time.Time{}, projections.Never)
	return err
}

// nodeStatuses gives the nodes, most recently heard first.
func nodeStatuses(chains map[events.Source]projections.Chain, liveness map[string]projections.Liveness, members *roster.Roster) []NodeStatus {
	nodes := map[string]NodeStatus{}
	for source := range chains {
		journal := source.Journal()
		if journal == "" {
			continue
		}
		authorization, activity := chains[events.NodeSource(journal, events.Authorization)], chains[events.NodeSource(journal, events.Activity)]
		latest, live := activity, liveness[journal]
		if authorization.LastTime.After(activity.LastTime) {
			latest = authorization
		}
		signer, _ := members.Latest(events.MemberNode, latest.Key)
		nodes[journal] = NodeStatus{
			Journal: journal, Name: signer.Name, Version: live.Version, LastContact: latest.LastTime, Running: live.Running, Silent: live.Silent,
			Authorization: chainStatus(authorization, live.Claimed), Activity: chainStatus(activity, 0),
		}
	}
	return slices.SortedFunc(maps.Values(nodes), func(a, b NodeStatus) int { return b.LastContact.Compare(a.LastContact) })
}

func chainStatus(chain projections.Chain, claimed uint64) ChainStatus {
	length := max(chain.Head().Sequence, claimed)
	return ChainStatus{length, chain.Missing(length)}
}
