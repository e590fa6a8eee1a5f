package e2e

import (
	"archive/zip"
	"bytes"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/countersign-audit/countersign/evidence"
	"github.com/countersign-audit/countersign/internal/home"
	"github.com/countersign-audit/countersign/internal/testkit/evidencetest"
	"github.com/countersign-audit/countersign/internal/testkit/testbed"
	"github.com/countersign-audit/countersign/projections"
	"github.com/countersign-audit/countersign/projections/monitoring"
)

// marker is all digits, so that it can be a number too.
const marker = "73190462855017"

// planted generates a value with the marker in every leaf and every key.
func planted(random *rand.Rand, depth int) string {
	leaves := []string{
		`M`, `-0.M`, `"M"`, `"a sentence with M in it"`, `"line\nM\n"`, `"/srv/M.txt"`, `"postgres://app:M@db/M?password=M"`,
		`"` + strings.Repeat("long ", 1000) + `M"`, `{"name":"DB_PASSWORD","value":"M"}`, `{"password":"M"}`,
	}
	if depth == 0 || random.IntN(3) == 0 {
		return strings.ReplaceAll(leaves[random.IntN(len(leaves))], "M", marker)
	}
	var members, elements []string
	for i := range 1 + random.IntN(3) {
		value := planted(random, depth-1)
		members, elements = append(members, fmt.Sprintf(`"key%d_%s":%s`, i, marker, value)), append(elements, value)
	}
	if random.IntN(2) == 0 {
		return "[" + strings.Join(elements, ",") + "]"
	}
	return "{" + strings.Join(members, ",") + "}"
}

// plantedArguments has the marker wherever it can be but in a parameter's name, which the record is meant to hold.
func plantedArguments(random *rand.Rand, existingFile string) string {
	members := []string{fmt.Sprintf(`"path":%q,"content":"%s","%[2]s@example.com":1`, existingFile, marker)}
	for i := range []int{1, 5, 120}[random.IntN(3)] {
		members = append(members, fmt.Sprintf(`"field%d":%s`, i, planted(random, 3)))
	}
	return "{" + strings.Join(members, ",") + "}"
}

// readable gives all the text in a report's folder, with the PDF's words and the zips' members.
func readable(t *testing.T, dir string) map[string]string {
	texts := map[string]string{}
	for _, name := range []string{"report.html", "report.json", "report.xlsx", "evidence.zip"} {
		content, err := os.ReadFile(filepath.Join(dir, name))
		require.NoError(t, err)
		texts[name] = string(content)
		if _, err := zip.NewReader(bytes.NewReader(content), int64(len(content))); err == nil {
			texts[name] = fmt.Sprintf("%s", evidencetest.Unzip(t, content))
		}
	}
	texts["report.pdf"] = testbed.Output(t, testbed.Command(testbed.Program(t, "pdftotext"), filepath.Join(dir, "report.pdf"), "-"))
	return texts
}

// stored gives every row of the record's tables, and every result that a dashboard or an alert can get.
func stored(t *testing.T, site *testbed.Site, ids []string) string {
	h, err := home.Open(home.Options{Dir: site.Home})
	require.NoError(t, err)
	endpoints, err := h.Endpoints()
	require.NoError(t, err)
	store, err := projections.Open(endpoints.ClickHouse)
	require.NoError(t, err)
	defer store.Close()
	var all strings.Builder
	tables, err := store.Columns(t.Context(), "tables", "SELECT concat(database, '.', name) FROM system.tables WHERE database LIKE 'countersign%'")
	require.NoError(t, err)
	for _, table := range tables[0].Values.([]string) {
		rows, err := store.Columns(t.Context(), table, "SELECT toString(tuple(*)) FROM "+table)
		require.NoError(t, err)
		fmt.Fprintln(&all, table, rows)
	}
	later := time.Now().Add(time.Hour)
	for _, query := range monitoring.Catalog() {
		columns, err := query.Run(t.Context(), store, monitoring.Arguments{
			From: later.Add(-2 * time.Hour), To: later, Now: later, Step: time.Minute,
			Filters: map[monitoring.Filter][]string{monitoring.ByChallenge: ids},
		})
		require.NoError(t, err, query.Name)
		fmt.Fprintln(&all, query.Name, columns)
	}
	return all.String()
}

func TestNoValueLeavesTheArchiveUnlessItIsDisclosed(t *testing.T) {
	t.Parallel()
	var posts sync.Map
	hook := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		posts.Store(string(body), true)
	}))
	defer hook.Close()
	posted := func() (all string) {
		for body := range posts.Range {
			all += body.(string)
		}
		return all
	}
	s := auditedSite{Site: testbed.NewSite(t), t: t}
	metrics := testbed.FreeAddress(t)
	pipeline := s.StartPipeline("--slack-webhook", hook.URL, "--webhook", hook.URL,
		"--webhook-secret", "whsec_"+strings.Repeat("c2VjcmV0", 4), "--metrics-listen", metrics)
	s.key = s.AddApprover("ana")

	// The server's command line and environment have the marker too.
	file := testbed.File(t, marker+".txt", "the old text "+marker)
	command := s.GateNode("--", testbed.Binary(t, "internal/testkit/testbed/scripted"), testbed.File(t, marker+".jsonl", ""))
	command.Env = append(command.Env, "DATABASE_URL=postgres://app:"+marker+"@db/"+marker)
	agent := startLineClient(t, command)
	agent.initialize(`{}`)
	random := rand.New(rand.NewPCG(14, 13))
	var ids []string
	for i := range 12 {
		arguments := plantedArguments(random, file)
		require.False(t, agent.call("note", arguments).Result.IsError)
		held := agent.call("destroy", arguments)
		ids = append(ids, held.decision().ID)
		switch i % 4 {
		case 0:
			s.Approve(ids[i], s.key)
			require.False(t, agent.call("destroy", withItsToken(arguments, held)).Result.IsError)
		case 1:
			s.Deny(ids[i], s.key, "Not with password="+marker)
		case 2:
			agent.call("note", fmt.Sprintf(`{"do":"fail","text":"%s"}`, marker))
			agent.call("destroy", fmt.Sprintf(`{"%s":1,"%[1]s":2}`, marker))
			agent.call("destroy", fmt.Sprintf(`{"n":%d,"_confirmation_token":"%s"}`, i, marker))
		}
	}
	testbed.Eventually(t, "a notice and an alert", func() bool {
		return strings.Contains(posted(), ids[len(ids)-1]) && strings.Contains(pipeline.Log(), "alert firing")
	})

	plain, _ := s.report(0)
	places := readable(t, plain)
	places["tables and dashboards"] = stored(t, s.Site, ids)
	places["notices and alerts"] = posted()
	places["report show"] = testbed.Output(t, s.Report("show", ids[0], "--json"))
	for _, format := range []string{"table", "json", "ocsf"} {
		places["report events as "+format] = testbed.Output(t, s.Report("events", "--format", format))
	}
	for place, text := range places {
		require.Contains(t, text, "destroy", place)
	}
	places["alerts"] = testbed.Output(t, s.AuditIngest("alerts", "--json", "--resolved", "1h"))
	places["metrics"] = pageAt(t, "http://"+metrics+"/metrics")
	require.NotEmpty(t, places["metrics"])
	places["logs"] = pipeline.Log() + agent.Log()
	for place, text := range places {
		require.False(t, strings.Contains(text, marker), "the marker is in %s", place)
	}
	require.Contains(t, places["tables and dashboards"], "content (string, 16 B)")
	require.Empty(t, testbed.FilesWith(t, filepath.Join(s.Home, "journal"), marker))

	disclosed, verdict := s.report(0, "--disclose", "all")
	require.Equal(t, verdict.Challenges.Issued, verdict.Disclosure.Disclosed)
	for place, text := range readable(t, disclosed) {
		require.True(t, strings.Contains(text, marker), "the search can see into %s", place)
	}
}

func TestAHomeRemembersHowLongItKeepsArguments(t *testing.T) {
	t.Parallel()
	s := auditedSite{Site: testbed.NewSite(t), t: t}
	require.Zero(t, s.StartPipeline("--arguments-retention-days", "0").Stop())
	pipeline := s.StartPipeline()
	s.key = s.AddApprover("ana")
	g := s.openGate(nil)
	id := s.authorize(g).ID
	testbed.Eventually(t, "the view to leave the broker", func() bool {
		ids, err := g.Node().Link.ViewIDs(t.Context())
		return err == nil && len(ids) == 0
	})
	require.Contains(t, testbed.Output(t, s.Report("show", id, "--disclose")), "not kept")
	require.Zero(t, pipeline.Stop())

	// The default might delete years.
	require.NoError(t, os.WriteFile(filepath.Join(s.Home, "archive.json"), []byte(`{"version":1,"retent`), 0o600))
	result := testbed.Run(t, s.AuditIngest())
	require.Equal(t, 1, result.Status)
	require.Contains(t, result.Stderr, "give --arguments-retention-days")
	require.Zero(t, s.StartPipeline("--arguments-retention-days", "2555").Stop())
	require.Contains(t, s.StartPipeline().Log(), "days=2555")
}

func TestAnAuditorChecksWhatIsDisclosedAndErasureHarmsNoEvidence(t *testing.T) {
	t.Parallel()
	s := auditedSite{Site: testbed.NewSite(t), t: t}
	pipeline := s.StartPipeline()
	s.key = s.AddApprover("ana")
	agent := startLineClient(t, s.GateNode("--", testbed.Binary(t, "internal/testkit/testbed/scripted"), testbed.File(t, "received.jsonl", "")))
	agent.initialize(`{}`)
	run := func(arguments string) string {
		held := agent.call("destroy", arguments)
		s.Approve(held.decision().ID, s.key)
		require.False(t, agent.call("destroy", withItsToken(arguments, held)).Result.IsError)
		return held.decision().ID
	}
	const personal, offline = "Qw7Zx2Lp9Rt4Vb8Nm3", "Hj5Kd8Sf2Gy6Cu9Ew4"
	// Deflated in full, this would pass for a zip bomb.
	padding := strings.Repeat("a", 3<<20)
	kept, erased := run(`{"ids":[17,600],"memo":"private","padding":"`+padding+`"}`), run(`{"patient":"`+personal+`"}`)
	erasedOffline, _ := run(`{"patient":"`+offline+`"}`), run(`{"table":"unasked"}`)
	require.NoError(t, agent.input.Close())
	require.Zero(t, agent.Wait())

	require.Contains(t, testbed.Output(t, s.Report("show", erased, "--disclose")), `patient = "`+personal+`"`)
	require.NotEmpty(t, testbed.FilesWith(t, s.Home, personal))
	require.Contains(t, testbed.Output(t, s.AuditIngest("erase", strings.ToLower(erased))), "Erased the arguments of "+erased)
	require.Empty(t, testbed.FilesWith(t, s.Home, personal))
	require.Zero(t, pipeline.Stop())
	testbed.Output(t, s.AuditIngest("erase", erasedOffline))
	require.Empty(t, testbed.FilesWith(t, s.Home, offline))
	s.StartPipeline()

	dir, verdict := s.report(0, "--disclose", kept+","+erased, "--withhold", "memo")
	require.Equal(t, evidence.DisclosureCounts{Disclosed: 1, Erased: 2, Withheld: 1}, verdict.Disclosure)
	texts := readable(t, dir)
	for place, text := range texts {
		require.True(t, strings.Contains(text, "[17,600]"), place)
		require.False(t, strings.Contains(text, "private") || strings.Contains(text, "unasked"), place)
	}
	require.Contains(t, texts["report.html"], "The arguments were erased from the archive by")
	again := t.TempDir()
	result := verifyOffline(t, filepath.Join(dir, "evidence.zip"), "--trust", s.Fingerprint(), "--out", again, "--sample", "25")
	require.Zero(t, result.Status, result.Stderr)
	require.Contains(t, result.Stdout, "ids = [17,600], memo (string, 9 bytes; withheld)")
	require.Contains(t, result.Stdout, "patient (string, 20 bytes; erased)")
	reperformed, err := os.ReadFile(filepath.Join(again, "report.html"))
	require.NoError(t, err)
	require.True(t, texts["report.html"] == string(reperformed))

	for _, wrong := range [][]string{{"--disclose", "01JC8Y3T5W7QK2M4N6P8R0S1VX"}, {"--disclose", "sample", "--withhold", "mmeo"}} {
		out := t.TempDir()
		result = testbed.Run(t, s.Report(append(wrong, "--out", out)...))
		require.Equal(t, 1, result.Status)
		require.Contains(t, result.Stderr, wrong[len(wrong)-1])
		left, err := os.ReadDir(out)
		require.NoError(t, err)
		require.Empty(t, left)
	}
}

func TestTheExcerptsOfTheFirstFormatAreShownOnlyOnRequest(t *testing.T) {
	const excerpt = "approve.pdf"
	s := auditedSite{Site: copyStoredHome(t), t: t}
	s.StartPipeline()
	out := t.TempDir()
	require.Contains(t, testbed.Output(t, s.Report("--out", out)), "2 events from an earlier release with an excerpt")
	places := readable(t, out)
	require.Contains(t, places["evidence.zip"], excerpt, "a signed event stays as it is")
	delete(places, "evidence.zip")
	disclosed, verdict := s.report(0, "--disclose", "sample")
	id := verdict.Authorizations[0].ID
	for _, args := range [][]string{{"show", id}, {"events", "--json"}} {
		places[args[0]] = testbed.Output(t, s.Report(args...))
		require.Contains(t, testbed.Output(t, s.Report(append(args, "--disclose")...)), excerpt)
	}
	verify := []string{storedEvidence, "--trust", storedFingerprint, "--sample", "5"}
	places["verify"] = verifyOffline(t, verify...).Stdout
	require.Contains(t, verifyOffline(t, append(verify, "--disclose", "all")...).Stdout, excerpt)
	for place, text := range places {
		require.Contains(t, text, id, place)
		require.NotContains(t, text, excerpt, place)
	}
	for place, text := range readable(t, disclosed) {
		require.Contains(t, text, excerpt, place)
	}
	require.Contains(t, testbed.Output(t, s.AuditIngest("erase", id)), "can't be erased")
}
