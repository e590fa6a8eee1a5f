package hook

import (
	"errors"
	"fmt"
	"strings"

	"github.com/countersign-audit/countersign/gate"
)

// A verdict is a block whose text is complete, as opposed to something that went wrong.
type verdict string

func (v verdict) Error() string { return string(v) }

const errKeys = verdict("Countersign refused this call, and it has not run: it reaches the gate's own keys or a private SSH key, " +
	"or searches a folder that holds one. No approval can allow that. Leave that file or folder out.")

func blockedText(err error) string {
	if decided, ok := errors.AsType[verdict](err); ok {
		return string(decided)
	}
	return "Countersign blocked this call, and it has not run: " + err.Error()
}

// keptLines begin the lines of a challenge that apply under a hook. The others are about its token, which no hook can send back.
var keptLines = []string{"Rule: ", "Warning: ", "Tell the user ", "In a terminal, "}

// heldBack words a decision for the model. why is the hook's own reason for the level, if it had one.
func heldBack(decision gate.Decision, why string) verdict {
	var text strings.Builder
	switch decision.Status {
	case gate.StatusIssued:
		fmt.Fprintf(&text, "Countersign holds this call until a person approves it. It has not run.\nChallenge: %s\n", decision.ID)
	case gate.StatusWaiting:
		fmt.Fprintf(&text, "Countersign still holds this call, since it is not approved yet. It has not run.\nChallenge: %s\n", decision.ID)
	case gate.StatusRan:
		return verdict("Countersign released this very call a moment ago, and it may still be running, so it was not run again. " +
			"If it must run a second time, ask once that has ended, or in five minutes.")
	default:
		return verdict("Countersign: " + decision.Challenge)
	}
	if why != "" {
		fmt.Fprintf(&text, "Why: %s\n", why)
	}
	for line := range strings.Lines(decision.Challenge) {
		for _, start := range keptLines {
			if strings.HasPrefix(line, start) {
				text.WriteString(line)
			}
		}
	}
	text.WriteString("Then repeat exactly the same call. A repeat waits a little for the decision. If it is still held, " +
		"go on with other work or end your turn. Do not try to get the same effect another way.")
	return verdict(text.String())
}
