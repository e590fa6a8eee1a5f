package home

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"

	"al.essio.dev/pkg/shellescape"

	"github.com/countersign-audit/countersign/internal/stream"
)

// ErrNoPipeline means that nothing says where the broker is.
var ErrNoPipeline = errors.New("audit-ingest has not run in this home")

// Endpoints say where a deployment's servers are.
type Endpoints struct {
	Broker stream.Broker `json:"nats,omitzero"`
	// Team is where other machines find the embedded broker, if it serves them. It has no credentials.
	Team stream.Broker `json:"team,omitzero"`
	// ClickHouse is a DSN that can read the projections.
	ClickHouse string `json:"clickhouse,omitempty"`
	// Archive is a DSN that can read the archive of arguments too. It is set for the embedded engine, and stays on its machine.
	Archive string `json:"archive,omitempty"`
	// Inbox is the URL of the approvers' page, with no slash at its end.
	Inbox string `json:"inbox,omitempty"`
	// OwnNATS and OwnClickHouse mean that audit-ingest was last started on the operator's servers, not on embedded ones.
	OwnNATS       bool `json:"own_nats,omitzero"`
	OwnClickHouse bool `json:"own_clickhouse,omitzero"`
}

type endpointsFile struct {
	Version int `json:"version"`
	Endpoints
}

// PublishEndpoints tells the other commands on this machine where the servers are.
func (h *Home) PublishEndpoints(endpoints Endpoints) error {
	return writeJSON(h.path("endpoints.json"), endpointsFile{fileVersion, endpoints})
}

// Endpoints reads afresh where the servers are. What audit-ingest published here
// goes before what the node file says. A field that neither knows is empty.
func (h *Home) Endpoints() (Endpoints, error) {
	published, err := readVersioned[endpointsFile](h.path("endpoints.json"))
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return Endpoints{}, err
	}
	joined := h.Identity.Endpoints
	if published.Broker.URL != "" {
		joined.Team = published.Team
	}
	return Endpoints{
		Team:       joined.Team,
		Broker:     h.broker.Over(cmp.Or(published.Broker, joined.Broker)),
		ClickHouse: cmp.Or(published.ClickHouse, joined.ClickHouse),
		Archive:    published.Archive,
		Inbox:      cmp.Or(published.Inbox, joined.Inbox),
		OwnNATS:    published.OwnNATS, OwnClickHouse: published.OwnClickHouse,
	}, nil
}

// EndpointsForNode gives what another node's file should hold. A gate has no business in the tables. Nor does it get
// this home's way into the operator's own NATS, which may be the ingester's: its own comes from the command's flags.
// A team's server knows it by its key.
func (h *Home) EndpointsForNode(node Identity) (Endpoints, error) {
	unflagged := Home{Dir: h.Dir, Identity: h.Identity}
	known, err := unflagged.Endpoints()
	if err != nil {
		return Endpoints{}, err
	}
	given := h.broker
	if given.URL == known.Broker.URL && given.URL == os.Getenv(EnvNATS) {
		// The variable was set for this home, and not for that node.
		given.URL = ""
	}
	key, notSealer := node.Sealer()
	if notSealer != nil {
		key = node.Gate()
	}
	switch {
	case known.Team.URL != "":
		known.Broker, err = known.Team.As(key)
	case notSealer != nil && (known.OwnNATS || !known.Broker.IsOnLoopback()):
		known.Broker = known.Broker.WithoutCredentials()
	}
	return Endpoints{Broker: given.Over(known.Broker), Team: known.Team, Inbox: known.Inbox}, err
}

// Link makes a link to whichever broker the home names at the time of each connection.
func (h *Home) Link() *stream.Link {
	return stream.NewLink(func() (stream.Broker, error) {
		endpoints, err := h.Endpoints()
		if err == nil && endpoints.Broker.URL == "" {
			err = ErrNoPipeline
		}
		return endpoints.Broker, err
	})
}

// RunOnServer is the advice for a node that has no way to the tables.
const RunOnServer = "run this on the deployment's server"

// CheckTables fails on a node that neither knows a ClickHouse nor can start one. dsn is the one that was found.
func (h *Home) CheckTables(dsn string) error {
	if dsn == "" && h.Identity.SealerSeed == nil {
		return fmt.Errorf("node %q knows no ClickHouse; %s, or give --clickhouse", h.Identity.Name, RunOnServer)
	}
	return nil
}

// Unanswered words a failure to reach the broker, with what helps.
func (h *Home) Unanswered(cause error) error {
	if errors.Is(cause, stream.ErrRefused) {
		return cause
	}
	return fmt.Errorf("the audit pipeline does not answer (%w); start it with: %s", cause, h.StartCommand())
}

// StartCommand is the shell command that starts this home's pipeline or, for a node that can't run one, where it runs.
func (h *Home) StartCommand() string {
	if h.Identity.SealerSeed == nil {
		return "audit-ingest, on the deployment's server"
	}
	return "audit-ingest" + h.Flag()
}

// Flag is what a shell command needs after it to use this home: nothing, for the default one.
func (h *Home) Flag() string {
	if standard, err := defaultDir(); err == nil && standard == h.Dir {
		return ""
	}
	return " --home " + shellescape.Quote(h.Dir)
}
