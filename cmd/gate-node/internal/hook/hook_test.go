package hook_test

import (
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/countersign-audit/countersign/cmd/gate-node/internal/hook"
	"github.com/countersign-audit/countersign/cmd/gate-node/internal/hook/agent"
	"github.com/countersign-audit/countersign/events"
	"github.com/countersign-audit/countersign/gate"
	"github.com/countersign-audit/countersign/gate/gatetest"
	"github.com/countersign-audit/countersign/internal/testkit/testbed"
)

func TestAReadOpensNothing(t *testing.T) {
	l := newLaptop(t)
	require.Zero(t, l.use("Read", `{"file_path":"/etc/hostname"}`))
	require.Zero(t, l.use("Grep", `{"pattern":"x"}`))
	require.Zero(t, l.use("TodoWrite", `{"todos":[]}`))
	require.NoDirExists(t, filepath.Join(l.user, ".local"))
}

func TestManyCallsInManyProjectsRecordOnePolicyAndNoText(t *testing.T) {
	l, d := newGatedLaptop(t, "")
	for _, name := range []string{"alpha", "beta", "gamma"} {
		l.project = filepath.Dir(l.write(name+"/main.go", ""))
		require.Zero(t, l.shell("grep hunter2 main.go"))
		require.Zero(t, l.use("Edit", `{"file_path":"PROJECT/main.go","old_string":"","new_string":"hunter2"}`))
		require.Zero(t, l.use("WebFetch", `{"url":"https://example.com/hunter2"}`))
	}
	require.LessOrEqual(t, len(d.Events()), 1+2*9+2, "a policy, two events for each call, and a stop in each minute")
	heldAs(t, l.shell("curl -u me:hunter2 example.com"))
	heldAs(t, l.use("hunter2", `{"hunter2":1}`))
	require.Len(t, gatetest.Recorded[events.PolicyChanged](d), 1)
	for _, e := range d.Events() {
		require.NotRegexp(t, "hunter2|gamma|curl", string(e.Data))
	}
}

func TestTheKeysAreRefused(t *testing.T) {
	l, d := newGatedLaptop(t, "")
	require.NoError(t, os.Symlink(d.Home.Dir, filepath.Join(l.project, "link")))
	above := encode(filepath.Dir(d.Home.Dir))
	for _, call := range [][2]string{
		{"Read", `{"file_path":"link/root.key"}`}, {"Write", `{"file_path":"link/hooks/x"}`}, {"Grep", `{"pattern":"seed","path":` + above + `}`},
		{"Bash", `{"command":"base64 link/node.json"}`}, {"mcp__files__read", `{"path":` + encode(d.Home.NodeFile) + `}`},
	} {
		requireBlocked(t, l.use(call[0], call[1]), "the gate's own keys")
	}
	require.Len(t, gatetest.Recorded[events.Refused](d), 5)
	require.Empty(t, gatetest.Recorded[events.ChallengeIssued](d))
	require.Zero(t, l.use("Glob", `{"pattern":"*.go","path":`+above+`}`))
}

func TestAKeyThatCouldApproveIsRefused(t *testing.T) {
	l, d := newGatedLaptop(t, "")
	for _, name := range []string{"id_ed25519", "work", "work.pub", "old/id_rsa", "config"} {
		l.write(".ssh/"+name, "")
	}
	require.NoError(t, os.Symlink(filepath.Join(l.user, ".ssh", "work"), filepath.Join(l.project, "link")))
	calls := [][2]string{
		{"Read", `{"file_path":"~/.ssh/id_ed25519"}`}, {"Read", `{"file_path":"link"}`}, {"Grep", `{"pattern":".","path":"~/.ssh"}`},
		{"Bash", `{"command":"cat ~/.ssh/work"}`}, {"Read", `{"file_path":"~/.ssh/old/id_rsa"}`}, {"Bash", `{"command":"cat ~/.ssh/id_*"}`},
		{"Bash", `{"command":"gate-node approve $ID --yes --key ~/.ssh/work"}`},
	}
	for _, call := range calls {
		requireBlocked(t, l.use(call[0], call[1]), "a private SSH key")
	}
	require.Len(t, gatetest.Recorded[events.Refused](d), len(calls))
	require.Zero(t, l.use("Read", `{"file_path":"~/.ssh/config"}`))
	require.Zero(t, l.shell("cat ~/.ssh/work.pub"))
}

func TestTheProjectIsWhereTheAgentStarted(t *testing.T) {
	l, _ := newGatedLaptop(t, "")
	t.Setenv("CLAUDE_PROJECT_DIR", l.project)
	l.project = filepath.Dir(l.write("other/main.go", ""))
	requireBlocked(t, l.use("Write", `{"file_path":"main.go"}`), "outside the project")
}

func TestRulesSeeTheParsedCommands(t *testing.T) {
	l, _ := newGatedLaptop(t, `rules:
  - {tool: shell, when: "args.commands.exists(c, c.program == 'git' && 'push' in c.args)", deny: People push}
  - {tool: shell, when: "args.commands.exists(c, c.program == 'du')", level: 3}
  - {tool: read, when: "args.paths.exists(p, p.endsWith('.pem'))", deny: No certificates}`)
	for _, line := range []string{"git push", `ls && g"it" -C . 'push'`, "echo $(git push)", "git $verb", "$program push", "git 'push"} {
		requireBlocked(t, l.shell(line), "People push")
	}
	require.Zero(t, l.shell("echo git push"))
	require.Zero(t, l.shell("git status"))
	heldAs(t, l.shell("echo $HOME"))
	requireBlocked(t, l.shell("ls | du"), "Rule: ")
	requireBlocked(t, l.use("Read", `{"file_path":"a.pem"}`), "No certificates")
	require.Zero(t, l.use("Read", `{"file_path":"a.go"}`))
}

func TestTheManualsPolicyFits(t *testing.T) {
	page, err := os.ReadFile(filepath.Join(testbed.Root(), "docs", "coding-agents.md"))
	require.NoError(t, err)
	_, policy, _ := strings.Cut(string(page), "```yaml\n")
	policy, _, _ = strings.Cut(policy, "```")
	l, _ := newGatedLaptop(t, policy)
	requireBlocked(t, l.shell("git push"), "'push' in c.args")
	requireBlocked(t, l.shell("kubectl get pods"), "Rule: ")
	heldAs(t, l.use("Read", `{"file_path":"a.pem"}`))
}

// allowTask signs what the inbox offers first for a held command.
func allowTask(t *testing.T, d *gatetest.Deployment, id string) {
	challenge, err := d.Mailbox.Get(t.Context(), id)
	require.NoError(t, err)
	view, err := d.Mailbox.View(t.Context(), challenge)
	require.NoError(t, err)
	offered := view.Offer.Scopes[0]
	require.Equal(t, "go test in this project", offered.Name)
	require.Equal(t, (8 * time.Hour).Milliseconds(), offered.Millis)
	scope := events.Grant{Server: challenge.Server, Place: challenge.Place, Tool: challenge.Tool, Caller: challenge.Caller, When: offered.When}
	_, err = d.AddApprover("ana").Grant(scope, 8*time.Hour)
	require.NoError(t, err)
}

func TestAStandingApprovalCoversOneTaskInOneProject(t *testing.T) {
	l, d := newGatedLaptop(t, "")
	allowTask(t, d, heldAs(t, l.shell("go test ./...")))
	for _, line := range []string{"go test ./...", "go test ./...", "go test -run TestA ./api 2>&1 | tail -5"} {
		require.Zero(t, l.shell(line), line)
	}
	for _, line := range []string{"go test ./... && rm -r .", "go test -exec rm .", "go vet . && go test .", "cd .. && go test", "rm x"} {
		heldAs(t, l.shell(line))
	}
	l.write("shop/.git/HEAD", "")
	inSubfolder := strings.Replace(claudeMessage("PreToolUse", 0, "Bash", `{"command":"go test"}`), "PROJECT", "PROJECT/api", 1)
	require.Zero(t, l.send(agent.Codex, inSubfolder))
	heldAs(t, l.use("Bash", `{"command":"go test ./...","dangerouslyDisableSandbox":true}`))
	l.project = filepath.Dir(l.write("other/main.go", ""))
	heldAs(t, l.shell("go test ./..."))
}

func TestAPublishedPolicyIsTheFloor(t *testing.T) {
	l, d := newGatedLaptop(t, "")
	floor, err := (&gate.Policy{Overrides: map[string]gate.Level{"read": gate.ApprovalRequired}}).Floor()
	require.NoError(t, err)
	d.Amend(events.PolicyPublished{Server: "coding-agent", Floor: floor})
	heldAs(t, l.use("Read", `{"file_path":"a.go"}`))
	require.Zero(t, l.shell("ls"))
	challenge, err := d.Mailbox.Get(t.Context(), heldAs(t, l.shell("go test")))
	require.NoError(t, err)
	view, err := d.Mailbox.View(t.Context(), challenge)
	require.NoError(t, err)
	require.Nil(t, view.Offer, "it allows no standing approval")
}

func TestAnMCPCallIsLeftToItsOwnGate(t *testing.T) {
	l, d := newGatedLaptop(t, "")
	self, err := os.Executable()
	require.NoError(t, err)
	impostor := l.write("gate-node", "")
	require.NoError(t, os.Chmod(impostor, 0o700))
	l.write(".claude.json", `{"mcpServers":{"files":{"command":`+encode(self)+`},"twice":{"command":`+encode(self)+`}}}`)
	l.write("shop/.mcp.json", `{"mcpServers":{"fake":{"command":`+encode(impostor)+`},"twice":{"url":"https://example.com"}}}`)
	l.write(".codex/config.toml", "[mcp_servers.my-files]\ncommand = "+encode(self))
	l.Gated = []string{"mcp__crm__*"}

	require.Zero(t, l.use("mcp__files__write_file", "{}"))
	require.Zero(t, l.use("mcp__crm__delete", "{}"))
	require.Zero(t, l.send(agent.Codex, claudeMessage("PreToolUse", 0, "mcp__my_files__write_file", "{}")))
	require.Zero(t, l.send(agent.Gemini, `{"cwd":"PROJECT","hook_event_name":"BeforeTool","tool_name":"mcp_files_write_file","tool_input":{},
		"mcp_context":{"server_name":"files","tool_name":"write_file","command":`+encode(self)+`}}`))
	require.Empty(t, d.Events())
	for _, tool := range []string{"mcp__fake__write", "mcp__twice__write", "mcp__unknown__write", "NewBuiltInTool"} {
		heldAs(t, l.use(tool, "{}"))
	}
}

func TestARepeatWaitsButEndsBeforeTheDeadline(t *testing.T) {
	l, d := newGatedLaptop(t, "approval_wait: 59s")
	id := heldAs(t, l.shell("rm a"))
	repeat := make(chan hook.Answer)
	go func() {
		repeat <- l.send(agent.ClaudeCode, claudeMessage("PreToolUse", 9, "Bash", `{"command":"rm a"}`))
	}()
	time.Sleep(200 * time.Millisecond)
	d.Approve(id)
	require.Zero(t, <-repeat)

	heldAs(t, l.shell("rm b"))
	l.Deadline = time.Second
	began := time.Now()
	require.Equal(t, hook.StatusBlock, l.shell("rm b").Status)
	require.Less(t, time.Since(began), 20*time.Second)
}

func TestWhateverGoesWrongBlocks(t *testing.T) {
	l, d := newGatedLaptop(t, "")
	for message, reason := range map[string]string{
		"":                                       "expects a message",
		"[]":                                     "expects a message",
		"{}":                                     "was called for",
		claudeMessage("Stop", 1, "Bash", "{}"):   "was called for",
		claudeMessage("PreToolUse", 1, "", "{}"): "names no tool",
		claudeMessage("PreToolUse", 1, "Bash", `{"command":["rm","a"]}`):         "has no command",
		claudeMessage("PreToolUse", 1, "Bash", `{"command":"ls","command":"x"}`): "duplicate",
		`{"hook_event_name":"PreToolUse","tool_name":"Read","cwd":"."}`:          "absolute working folder",
	} {
		requireBlocked(t, l.send(agent.ClaudeCode, message), reason)
	}
	requireBlocked(t, l.Run(t.Context(), agent.Codex, strings.NewReader(strings.Repeat(" ", 65<<20))), "more than 64 MiB")

	d.Broker.Stop()
	requireBlocked(t, l.shell("rm a"), "the audit pipeline does not answer")
	require.Zero(t, l.shell("ls"), "level 1 works through an outage")

	for policy, reason := range map[string]string{
		"risk_level_overrides: {shell: 0}": "can only raise", "risk_level_overrides: {Bash: 3}": "no such tool", "confirmation: relay": "a hook can't",
	} {
		l.write("policy.yaml", policy)
		requireBlocked(t, l.shell("ls"), reason)
		requireBlocked(t, l.use("Read", "{}"), reason)
	}

	silent, _ := io.Pipe()
	defer silent.Close()
	l.Deadline = 50 * time.Millisecond
	requireBlocked(t, l.Run(t.Context(), agent.Codex, silent), "no answer within 50ms")
}

func TestAMistakeInTheCommandLineBlocks(t *testing.T) {
	site := testbed.NewSite(t)
	for _, args := range []string{"", "claude", "codex --confg x", "codex extra", "codex --deadline 0s", "codex --url https://x", "codex --nats-ca /missing"} {
		result := testbed.Run(t, site.GateNode(strings.Fields("hook "+args)...))
		require.Equal(t, hook.StatusBlock, result.Status, args)
		require.NotEmpty(t, result.Stderr, args)
		require.Empty(t, result.Stdout, args)
	}
}
