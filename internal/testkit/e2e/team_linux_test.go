package e2e

import (
	"encoding/json"
	"fmt"
	"log/slog"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/countersign-audit/countersign/gate"
	"github.com/countersign-audit/countersign/internal/embedded"
	"github.com/countersign-audit/countersign/internal/home"
	"github.com/countersign-audit/countersign/internal/testkit/testbed"
)

// A teamLaptop is a machine with its owner's key, and an agent whose server is gated as init has said.
type teamLaptop struct {
	operator
	key   string
	agent *lineClient
}

// TestATeamGoesFromNothingToTenGatedLaptops follows docs/team.md, with SSH keys for passkeys.
func TestATeamGoesFromNothingToTenGatedLaptops(t *testing.T) {
	t.Parallel()
	for _, folder := range []string{"cmd/gate-node", "cmd/audit-ingest", "cmd/report"} {
		testbed.Binary(t, folder)
	}
	upstream := testbed.Binary(t, "internal/testkit/testbed/scripted")
	_, err := embedded.Library(t.Context(), slog.Default())
	require.NoError(t, err)
	testbed.InOwnNetwork(t, func(network *testbed.Network) {
		server := operator{testbed.NewSite(t), t}
		start := strings.Fields(strings.Replace(snippets(t, "docs/team.md", "sh")[0], "audit.example.com", testbed.HubAddress, 1))
		pipeline := server.StartPipeline(start[1:]...)
		admin := server.AddApprover("ana")
		server.does("admin", "add", "ana")
		var laptops []teamLaptop
		for i := range 10 {
			l := teamLaptop{key: testbed.SSHKey(t, "ed25519", "")}
			name := fmt.Sprint("person-", i)
			server.does("approver", "add", name, "--ssh-key", l.key+".pub", "--admin-key", admin)
			l.operator = operator{server.Join("laptop-"+name, "--admin-key", admin), t}
			l.Host = network.AddHost()
			entry := printedClientConfig(t, l.does("init", "--approver", name, "--", upstream, filepath.Join(t.TempDir(), "received"))).Servers["scripted"]
			l.agent = startLineClient(t, l.Host.Command(entry.Command, entry.Args...))
			l.agent.initialize(`{}`)
			laptops = append(laptops, l)
		}
		server.does("policy", "publish", testbed.File(t, "policy.yaml", `approvals: {"*": {forbid_self_approval: true}, destroy: {max_grant: 1h}}`),
			"--admin-key", admin)

		// The inbox keeps its address while the team is off, and the service unit has no flags.
		require.Zero(t, pipeline.Stop())
		require.Zero(t, server.StartPipeline("--team", "off").Stop())
		require.Zero(t, server.StartPipeline("--team", testbed.HubAddress).Stop())
		require.Contains(t, server.StartPipeline().Log(), "inbox=https://audit.example.com")
		for i, l := range laptops {
			require.False(t, l.agent.call("note", `{}`).Result.IsError)
			held := l.agent.call("destroy", `{"id":1}`).decision()
			require.Contains(t, held.Challenge, "https://audit.example.com/challenges/"+held.ID)
			l.isRefused("own", "approve", held.ID, "--key", l.key, "--yes")
			colleague := laptops[(i+1)%len(laptops)]
			require.Contains(t, colleague.does("pending"), held.ID)
			colleague.Approve(held.ID, colleague.key)
			l.does("wait", held.ID)
			require.False(t, l.agent.call("destroy", `{"id":1}`).Result.IsError)
		}
		useAllElse(t, laptops[0], laptops[1], admin)

		lost := laptops[9]
		nodeFile, err := os.ReadFile(strings.TrimPrefix(lost.Env[0], home.EnvNodeFile+"="))
		require.NoError(t, err)
		local := localBroker(t, server.Site)
		require.NotContains(t, string(nodeFile), regexp.MustCompile(`:(\w+)@`).FindStringSubmatch(local)[1])
		outsider := operator{testbed.NewSite(t), t}
		outsider.Host = lost.Host
		outsider.isRefused("Authorization", "pending", "--nats", strings.Replace(local, "127.0.0.1", testbed.HubAddress, 1))

		for _, command := range []*exec.Cmd{lost.AuditIngest(), lost.AuditIngest("status"), lost.AuditIngest("alerts"), lost.Report("--out", t.TempDir())} {
			require.Contains(t, testbed.Run(t, command).Stderr, "run this on the deployment's server")
		}
		require.NoFileExists(t, filepath.Join(lost.Home, "endpoints.json"), "it would outlast the node file")
		testbed.Output(t, lost.GateNode("doctor"))
		server.does("node", "remove", "laptop-person-9")
		lost.isRefused("removed from the roster", "pending")
		require.NotContains(t, testbed.Run(t, lost.GateNode("pending")).Stderr, "start it")
		require.NotEqual(t, gate.StatusIssued, lost.agent.call("destroy", `{"id":2}`).decision().Status)

		evidence, verdict := auditedSite{Site: server.Site, t: t}.report(0)
		// Each laptop took two enrolments, beside the policy and the group. One call ran under the standing approval.
		require.EqualValues(t, 2*len(laptops)+2+len(laptops)+1, verdict.Outcomes.Executed)
		testbed.Output(t, server.Report("verify", filepath.Join(evidence, "evidence.zip"), "--trust", server.Fingerprint()))
	})
}

// useAllElse does, under a laptop's permissions, each other thing that needs the broker.
func useAllElse(t *testing.T, l, colleague teamLaptop, admin string) {
	require.NotRegexp(t, `(?m)^(FAIL|--)|not checked`, l.does("doctor"))
	l.does("group", "add", "finance", "person-0", "--admin-key", admin)

	held := l.agent.call("destroy", `{"id":3}`).decision()
	var open []struct{ Server, Caller string }
	require.NoError(t, json.Unmarshal([]byte(l.does("pending", "--json")), &open))
	withdrawn := l.agent.call("destroy", fmt.Sprintf(`{%q:%q}`, gate.TokenArgument, gate.WithdrawPrefix+held.ID))
	require.Equal(t, gate.StatusWithdrawn, withdrawn.decision().Status)

	colleague.does("grant", "add", "--server", open[0].Server, "--tool", "destroy", "--caller", open[0].Caller, "--for", "10m", "--key", colleague.key, "--yes")
	require.Contains(t, l.does("grant", "list"), "destroy")
	require.False(t, l.agent.call("destroy", `{"id":4}`).Result.IsError)
}

func localBroker(t *testing.T, site *testbed.Site) string {
	h, err := home.Open(home.Options{Dir: site.Home})
	require.NoError(t, err)
	endpoints, err := h.Endpoints()
	require.NoError(t, err)
	return endpoints.Broker.URL
}
