package hook

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/countersign-audit/countersign/cmd/gate-node/internal/hook/agent"
	"github.com/countersign-audit/countersign/cmd/gate-node/internal/hook/shell"
	"github.com/countersign-audit/countersign/cmd/gate-node/internal/hook/workspace"
	"github.com/countersign-audit/countersign/gate"
)

// maxPaths bounds the files of one call that are looked at.
const maxPaths = 1000

// arguments are what rules and approvers see of a call. Each tool has some of them.
type arguments struct {
	Name    string   `json:"name,omitempty"`
	Command string   `json:"command,omitempty"`
	Folder  string   `json:"folder,omitempty"`
	Paths   []string `json:"paths,omitzero"`
	Project string   `json:"project,omitempty"`
	// Held says why the call needs a person.
	Held     string          `json:"held,omitempty"`
	Tasks    []string        `json:"tasks,omitempty"`
	Options  jsontext.Value  `json:"options,omitempty"`
	Input    jsontext.Value  `json:"input,omitzero"`
	Commands []shell.Command `json:"commands,omitzero"`
}

// An action is an agent's call in the gate's terms.
type action struct {
	tool string
	arguments
}

var keysAction = action{tool: toolKeys}

// classify looks at the files as they are now.
func (c Config) classify(m agent.Message) (action, error) {
	w, err := c.workspace(m)
	if err != nil {
		return action{}, err
	}
	if len(m.Paths()) > maxPaths {
		return action{}, fmt.Errorf("the call names more than %d files; split it", maxPaths)
	}
	named := arguments{Name: m.Tool, Input: m.Input}
	switch m.Kind {
	case agent.Shell:
		return shellAction(m, w)
	case agent.Edit:
		return editAction(m, w), nil
	case agent.Read, agent.Search:
		return readAction(m, w), nil
	case agent.Plan:
		return action{toolPlan, named}, nil
	case agent.Fetch:
		return action{toolFetch, arguments{Input: m.Input}}, nil
	}
	switch {
	case w.MentionsKey(string(m.Input)):
		return keysAction, nil
	case m.Kind == agent.MCP:
		return action{toolMCP, named}, nil
	}
	return action{toolOther, named}, nil
}

func (c Config) workspace(m agent.Message) (*workspace.Workspace, error) {
	userHome, err := os.UserHomeDir()
	if err != nil {
		return nil, err
	}
	keys, err := c.Home.Secrets()
	if err != nil {
		return nil, err
	}
	program, err := os.Executable()
	return workspace.New(workspace.Config{
		Projects: m.Projects, UserHome: userHome, Keys: slices.Concat(absolute(append(keys, c.KeyFile)...), sshKeys(userHome)),
		Own: absolute(program, c.PolicyFile, c.CAFile, m.Agent.Folder(userHome)+"/settings.json", m.Agent.Folder(userHome)+"/hooks.json"),
	}), err
}

// sshKeys finds the user's private keys, by their names. With an approver's, the agent could approve its own calls,
// and a laptop under a central gate has no roster to say which that is.
func sshKeys(userHome string) (keys []string) {
	folder := filepath.Join(userHome, ".ssh")
	// What can't be listed here, the agent can't list either.
	_ = fs.WalkDir(os.DirFS(folder), ".", func(file string, _ fs.DirEntry, _ error) error {
		if private, isPublic := strings.CutSuffix(file, ".pub"); isPublic || strings.HasPrefix(path.Base(file), "id_") {
			keys = append(keys, filepath.Join(folder, private))
		}
		return nil
	})
	return keys
}

// absolute leaves out what is empty.
func absolute(paths ...string) []string {
	var all []string
	for _, each := range paths {
		if full, err := filepath.Abs(each); err == nil && each != "" {
			all = append(all, full)
		}
	}
	return all
}

func shellAction(m agent.Message, w *workspace.Workspace) (action, error) {
	if m.Command() == "" {
		return action{}, errors.New("the agent's message has no command")
	}
	folders := []string{m.Folder}
	if named := m.CommandFolders(); len(named) > 0 {
		folders = nil
		for _, each := range named {
			folders = append(folders, w.Readings(m.Folder, each)...)
		}
	}
	var ends []string
	for _, folder := range folders {
		ends = append(ends, w.Ends(folder)...)
	}
	if ends = slices.Compact(ends); len(ends) > 1 {
		return action{}, errors.New("the command's folder can be read in more than one way; name it plainly")
	}
	analysis := shell.Analyze(m.Command(), folders[0], w)
	if analysis.ReachesKeys || w.IsKey(ends[0]) {
		return keysAction, nil
	}
	if m.HasUnusualOptions() {
		analysis.Held = cmp.Or(analysis.Held, "it comes with options that the hook does not know to be harmless")
		analysis.Tasks = nil
	}
	return action{toolShell, arguments{
		Command: m.Command(), Folder: ends[0], Project: w.Project(ends[0]), Options: m.Options(),
		Held: analysis.Held, Tasks: analysis.Tasks, Commands: analysis.Commands,
	}}, nil
}

func editAction(m agent.Message, w *workspace.Workspace) action {
	edit := action{toolEdit, arguments{Project: w.Project(m.Projects[0]), Input: m.Input}}
	for _, named := range m.Paths() {
		for _, path := range w.Readings(m.Folder, named) {
			if w.IsKey(path) {
				return keysAction
			}
			edit.Paths = append(edit.Paths, w.Ends(path)...)
			why := w.Protected(path)
			info, err := os.Stat(path)
			switch {
			case why != "":
			case err == nil && !info.Mode().IsRegular():
				why = "is no ordinary file"
			case err != nil && !filepath.IsAbs(named) && m.GuessesMissingFiles():
				why = "is not there, so the agent would look for it elsewhere; name the file in full"
			}
			if why != "" && edit.Held == "" {
				edit.Held = fmt.Sprintf("%.200s %s", named, why)
			}
		}
	}
	if len(edit.Paths) == 0 {
		edit.Held = "the hook can't tell which files it changes"
	}
	return edit
}

func readAction(m agent.Message, w *workspace.Workspace) action {
	read := action{toolRead, arguments{Project: w.Project(m.Projects[0])}}
	names := m.Paths()
	if len(names) == 0 {
		names = []string{m.Folder}
	}
	for _, named := range names {
		paths := w.Readings(m.Folder, named)
		if wildcard := strings.IndexAny(named, "*?[{("); wildcard >= 0 && m.Kind == agent.Search {
			paths = append(paths, w.Readings(m.Folder, filepath.Dir(named[:wildcard]))...)
		}
		for _, path := range paths {
			if w.IsKey(path) || (m.Kind == agent.Search && w.HoldsKey(path)) {
				return keysAction
			}
			read.Paths = append(read.Paths, w.Ends(path)...)
		}
	}
	return read
}

// call is what the gate is asked.
func (a action) call(m agent.Message, caller gate.Caller) (gate.Call, error) {
	encoded, err := json.Marshal(a.arguments)
	if err != nil {
		return gate.Call{}, fmt.Errorf("the tool's input can't be read one way only: %w", err)
	}
	call := gate.Call{Tool: a.tool, Arguments: encoded, Caller: caller, Transport: "hook:" + m.Agent.Name}
	if a.Held != "" {
		call.Level = gate.ApprovalRequired
	}
	if reason := m.Description(); a.tool == toolShell {
		call.Reason = strings.ToValidUTF8(reason[:min(len(reason), gate.MaxReasonBytes)], "")
	}
	return call, nil
}

// hasOwnGate reports whether a call goes to an MCP server behind gate-node, which will ask about it itself.
func (c Config) hasOwnGate(m agent.Message) bool {
	if m.Kind != agent.MCP && m.Kind != agent.Other {
		return false
	}
	for _, pattern := range c.Gated {
		if matches, _ := path.Match(pattern, m.Tool); matches {
			return true
		}
	}
	userHome, err := os.UserHomeDir()
	if err != nil || m.Kind != agent.MCP {
		return false
	}
	commands := m.MCPCommands(userHome)
	return len(commands) > 0 && !slices.ContainsFunc(commands, func(command string) bool { return !isThisProgram(command) })
}

// isThisProgram goes by the file, since anything can be named gate-node.
func isThisProgram(command string) bool {
	found, lookErr := exec.LookPath(command)
	self, selfErr := os.Executable()
	one, oneErr := os.Stat(found)
	other, otherErr := os.Stat(self)
	return errors.Join(lookErr, selfErr, oneErr, otherErr) == nil && os.SameFile(one, other)
}

// subject is the same before and after a call, although the files and the working folder may have changed.
func subject(m agent.Message) string {
	switch m.Kind {
	case agent.Shell:
		return m.Command()
	case agent.Edit, agent.Read, agent.Search:
		return strings.Join(m.Paths(), "\x00")
	}
	canonical := m.Input.Clone()
	// An input that has no canonical form stays as it is.
	_ = canonical.Canonicalize()
	return string(canonical)
}
