package gate

import (
	"encoding/json"

	"github.com/countersign-audit/countersign/events"
	"github.com/countersign-audit/countersign/internal/arguments"
)

// RiskModelVersion is the version of the levels' meaning, which every transport shows.
const RiskModelVersion = 1

// TokenArgument is the argument in which a caller sends a token back. No tool ever sees it.
const TokenArgument = arguments.TokenKey

// ReasonArgument is the argument in which a caller may tell the approver why it makes a call.
// No tool ever sees it, and calls that differ only in it are identical.
const ReasonArgument = arguments.ReasonKey

// MaxReasonBytes is the longest reason.
const MaxReasonBytes = events.MaxAgentReasonBytes

// Limits on one call's arguments. The limit on depth applies at level 3.
const (
	MaxArgumentBytes = arguments.MaxBytes
	MaxArgumentDepth = arguments.MaxDepth
)

// A Level is how dangerous a call is.
type Level = events.Level

// The levels. See [events.Safe] and those after it.
const (
	Safe             = events.Safe
	Caution          = events.Caution
	Review           = events.Review
	ApprovalRequired = events.ApprovalRequired
)

// A Caller is who asks for a call: a stable id, and optionally the person behind it.
type Caller = events.Caller

// A Tool is what a server declares about one of its tools. An operator's [Policy] can only raise its level.
type Tool struct {
	Name string
	// Description tells the approver what the tool does.
	Description string
	// Schema is the JSON Schema of the arguments, if there is one. The policy's rules are checked against it.
	Schema json.RawMessage
	// Level is the level of every call; with LevelFor or CallerRaises, the lowest.
	Level Level
	// LevelFor raises the level for some calls. It gets a JSON object without the token and the reason.
	LevelFor func(arguments json.RawMessage) Level
	// CallerRaises lets each [Call] raise its own level, for a caller that classifies calls itself.
	CallerRaises bool
	// Scopes suggests what the approver of a call might allow from now on, if the policy has a MaxGrant for the tool.
	// It gets the arguments as the approver sees them, with credentials masked. A scope is offered, before the
	// gate's own, only if it surely covers the call. Put no value into one that must stay out of the record.
	Scopes func(arguments json.RawMessage) []Scope
	// TargetFile names the argument that holds a file to be written. The approver is warned if that exists.
	TargetFile string
	// Locate is for a tool whose paths are not known by their argument, or not relative to the working folder. It is
	// asked about each string in the arguments, and gives the paths that the tool could take it for, whether or not they exist.
	// The approver is told which of them exist and where their links lead, and the approval holds only while that is so.
	Locate func(value string) []string
	// Undeclared marks a tool whose server gave no level. It is level 3 until an override classifies it.
	Undeclared bool
	// Basis says how Level was arrived at, for people who review the policy.
	Basis string
}

// validLevelFor takes an answer that is no level for the highest.
func (t Tool) validLevelFor(arguments json.RawMessage) Level {
	if level := t.LevelFor(arguments); level.Valid() {
		return level
	}
	return ApprovalRequired
}
