package e2e

import (
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/stretchr/testify/require"

	"github.com/countersign-audit/countersign/gate/gatetest"
	"github.com/countersign-audit/countersign/internal/home"
	"github.com/countersign-audit/countersign/internal/testkit/ports"
	"github.com/countersign-audit/countersign/internal/testkit/testbed"
)

func TestAHomeRemembersItsOwnNATSAndKeepsThePassword(t *testing.T) {
	t.Parallel()
	// This broker takes any password.
	const credentials = "ingest:all-powerful"
	url, site := strings.Replace(gatetest.StartBroker(t).URL, "//", "//"+credentials+"@", 1), testbed.NewSite(t)
	require.Zero(t, site.StartPipeline("--nats", url, "--nats-syncs").Stop())

	nodeFile := func(name string, flags ...string) string {
		file := filepath.Join(t.TempDir(), "node.json")
		testbed.Output(t, site.GateNode(append([]string{"node", "add", name, "--out", file}, flags...)...))
		content, err := os.ReadFile(file)
		require.NoError(t, err)
		return string(content)
	}
	require.NotContains(t, nodeFile("laptop"), credentials)
	require.Contains(t, nodeFile("desktop", "--nats", url), credentials)
	site.Env = append(site.Env, home.EnvNATS+"="+url)
	require.NotContains(t, nodeFile("tablet"), credentials, "the variable was set for the ingester")
	site.Env = site.Env[:len(site.Env)-1]

	refused := testbed.Run(t, site.AuditIngest())
	require.Equal(t, 1, refused.Status)
	require.Contains(t, refused.Stderr, "give --nats again")
	require.Zero(t, site.StartPipeline("--move-to-embedded").Stop())
	site.StartPipeline()
}

func TestDoctorTellsTheTruthAsTheGateUser(t *testing.T) {
	t.Parallel()
	shipped, err := os.ReadFile(filepath.Join(testbed.Root(), "deploy/nats/permissions.conf"))
	require.NoError(t, err)
	start := func(permissions string) (site *testbed.Site, asGate string) {
		var options server.Options
		require.NoError(t, options.ProcessConfigString(regexp.MustCompile(`\$NATS_\w+`).ReplaceAllString(permissions, "password")))
		options.Host, options.Port, options.JetStream, options.StoreDir = "127.0.0.1", ports.Reserve(t), true, t.TempDir()
		options.NoLog, options.NoSigs = true, true
		broker, err := server.NewServer(&options)
		require.NoError(t, err)
		broker.Start()
		t.Cleanup(broker.Shutdown)
		site = testbed.NewSite(t)
		site.AddApprover("ana")
		site.StartPipeline("--nats-syncs", "--nats", strings.Replace(broker.ClientURL(), "//", "//ingest:password@", 1))
		return site, strings.Replace(broker.ClientURL(), "//", "//gate:password@", 1)
	}
	for permissions, truth := range map[string]string{
		string(shipped): `ok +inbox +http://localhost.*\nok +ingester +it made seal`,
		regexp.MustCompile(`(?m)^  "countersign\.(seal|inbox).*`).ReplaceAllString(string(shipped), ""): `warn +inbox +not checked.*\n.*\nwarn +ingester +not checked`,
	} {
		site, asGate := start(permissions)
		require.Regexp(t, truth, testbed.Output(t, site.Join("laptop", "--nats", asGate).GateNode("doctor")))
	}
}
