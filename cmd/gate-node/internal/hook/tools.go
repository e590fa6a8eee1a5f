package hook

import (
	"encoding/json"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/countersign-audit/countersign/gate"
	"github.com/countersign-audit/countersign/internal/rawjson"
)

// The tools that the gate knows a coding agent by. They are the same for every agent and project,
// so that one policy fits all and is recorded once.
const (
	toolRead  = "read"
	toolPlan  = "plan"
	toolFetch = "fetch"
	toolEdit  = "edit"
	toolShell = "shell"
	toolMCP   = "mcp"
	toolOther = "other"
	// toolKeys stands for any call that reaches the gate's keys or an SSH key, so that its refusal is on record.
	toolKeys = "keys"
)

// workingDay is how long an approver is offered to allow a task.
const workingDay = 8 * time.Hour

const keysRefusal = "The gate's own keys and private SSH keys are out of bounds"

const (
	text  = `{"type":"string"}`
	texts = `{"type":"array","items":{"type":"string"}}`
	input = `"input":{"type":"object"}`

	commandsSchema = `{"type":"array","items":{"type":"object","properties":{"program":` + text + `,"args":` + texts + `}}}`
)

func schema(properties ...string) json.RawMessage {
	return json.RawMessage(`{"type":"object","properties":{` + strings.Join(properties, ",") + `}}`)
}

var tools = []gate.Tool{
	{Name: toolRead, Level: gate.Safe, Description: "Read or search files.", Schema: schema(`"paths":`+texts, `"project":`+text)},
	{Name: toolPlan, Level: gate.Safe, Description: "Keep notes, ask the user, or start a subagent.", Schema: schema(`"name":`+text, input)},
	{Name: toolFetch, Level: gate.Review, Description: "Fetch a page, or search the web.", Schema: schema(input)},
	{
		Name: toolEdit, Level: gate.Caution, CallerRaises: true, Basis: "3 outside the project, and for what runs later or governs the agent",
		Description: "Create, change or delete files on the agent's machine.", Locate: absolutePath,
		Schema: schema(`"paths":`+texts, `"project":`+text, `"held":`+text, input),
	},
	{
		Name: toolShell, Level: gate.Caution, CallerRaises: true, Basis: "3 unless the command is known to be harmless",
		Description: "Run a shell command on the agent's machine.", Scopes: taskScopes,
		Schema: schema(`"command":`+text, `"folder":`+text, `"project":`+text, `"held":`+text, `"tasks":`+texts,
			`"options":{"type":"object"}`, `"commands":`+commandsSchema),
	},
	{
		Name: toolMCP, Undeclared: true, Description: "Call a tool of an MCP server that has no gate of its own.",
		Schema: schema(`"name":`+text, input),
	},
	{Name: toolOther, Undeclared: true, Description: "Use a tool of the agent that the hook does not know.", Schema: schema(`"name":`+text, input)},
	{Name: toolKeys, Level: gate.ApprovalRequired, Description: "Reach the gate's own keys, or a private SSH key."},
}

func absolutePath(value string) []string {
	if strings.HasPrefix(value, "/") {
		return []string{value}
	}
	return nil
}

// taskScopes offers to allow a command's tasks in its project. Of the command's text it has only their names.
func taskScopes(arguments json.RawMessage) []gate.Scope {
	var names, quoted []string
	for _, task := range rawjson.Elements(rawjson.Get(arguments, "tasks")) {
		names = append(names, rawjson.Text(task))
		quoted = append(quoted, strconv.Quote(rawjson.Text(task)))
	}
	if len(names) == 0 {
		return nil
	}
	project := rawjson.Text(arguments, "project")
	return []gate.Scope{{
		Name: strings.Join(names, " and ") + " in this project",
		When: fmt.Sprintf("args.project == %q && args.tasks.all(task, task in [%s])", project, strings.Join(quoted, ", ")),
		For:  workingDay,
	}}
}
