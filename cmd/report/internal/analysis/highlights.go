package analysis

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/countersign-audit/countersign/events"
	"github.com/countersign-audit/countersign/evidence"
	"github.com/countersign-audit/countersign/internal/words"
)

const (
	// highlightLines and highlightNames keep the highlights on the first page.
	highlightLines = 5
	highlightNames = 4
	// staleContact is three missed heartbeats.
	staleContact = 3 * events.HeartbeatInterval
)

// TopicChanges is the topic of the highlight that has the weakenings.
const TopicChanges = "Changes to the control"

// A Highlight is what a reader must know of one topic before relying on the result.
type Highlight struct {
	Topic string   `json:"topic"`
	Lines []string `json:"lines"`
	// Notable is false if there is nothing to remark on, and Lines only says so.
	Notable bool `json:"notable"`
}

func (r *Report) highlights() []Highlight {
	return append(r.whenPresent(),
		r.highlight(TopicChanges, slices.Concat(r.weakeningLines(), r.governanceLines()), r.changesInWords()),
		r.highlight("Limits of “complete”", r.completenessLines(),
			"Every enrolled node was heard from, and none was silent at the close."),
		r.highlight("People", r.peopleLines(),
			"No approval was hasty, the caller's own, or by a short-lived or look-alike approver."),
		r.highlight("Misuse of tokens", r.misuseLines(), "No token was replayed, guessed or tried on another call."),
		r.witnesses(),
	)
}

func (r *Report) highlight(topic string, lines []string, otherwise string) Highlight {
	switch {
	case len(lines) > 0:
		return Highlight{Topic: topic, Lines: lines, Notable: true}
	case r.Result == evidence.EvidenceIncomplete:
		otherwise = "Not known, because the evidence is incomplete."
	}
	return Highlight{Topic: topic, Lines: []string{otherwise}}
}

// firstLines shortens a list, and says where the rest is.
func firstLines(lines []string, section string) []string {
	if len(lines) <= highlightLines+1 {
		return lines
	}
	more := fmt.Sprintf("And %s more, under %s.", words.Count(len(lines)-highlightLines), section)
	return append(lines[:highlightLines], more)
}

func (r *Report) weakeningLines() (lines []string) {
	for _, exception := range r.Exceptions {
		if exception.Kind == evidence.PolicyIgnored {
			lines = append(lines, exception.Detail)
		}
	}
	// Those under which something ran must not be the ones that are left off.
	var unused []string
	for _, w := range r.Weakenings {
		if w.Released > 0 || w.Unapproved > 0 || w.Uncounted {
			lines = append(lines, w.Describe())
		} else {
			unused = append(unused, w.Describe())
		}
	}
	lines = append(lines, unused...)
	return slices.Concat(firstLines(lines, "Exceptions"),
		r.firstObserved(evidence.WeakerGateLingers), r.firstObserved(evidence.LaxerNamesake))
}

func (r *Report) changesInWords() string {
	return fmt.Sprintf("No tool was weakened. The period has %s and %s. %s",
		words.CountOf(len(r.PolicyChanges), "policy change"), words.CountOf(len(r.RosterChanges), "roster change"),
		r.governanceInWords())
}

func (r *Report) observed(kind evidence.Kind) []evidence.Finding {
	return slices.DeleteFunc(slices.Clone(r.Observations), func(f evidence.Finding) bool { return f.Kind != kind })
}

// firstObserved gives one line for a kind of observation, or none.
func (r *Report) firstObserved(kind evidence.Kind) []string {
	switch found := r.observed(kind); len(found) {
	case 0:
		return nil
	case 1:
		return []string{found[0].Detail}
	default:
		return []string{fmt.Sprintf("%s Observations has %s more like it.", found[0].Detail, words.Count(len(found)-1))}
	}
}

func (r *Report) peopleLines() []string {
	return slices.Concat(r.firstObserved(evidence.SelfApproval), r.firstObserved(evidence.HastyApprovals),
		r.firstObserved(evidence.LookAlikeApprovers), r.firstObserved(evidence.ShortLivedApprover))
}

// UnheardNodes names the enrolled nodes that the period has no word from.
func (r *Report) UnheardNodes() (names []string) {
	for _, finding := range r.observed(evidence.NodeUnheard) {
		names = append(names, finding.Node)
	}
	return names
}

// quietNodes are those heard from in the period, and not at its close: silent without a stop, or stopped some time
// before.
func (r *Report) quietNodes() (silent, stopped []string) {
	unheard := r.UnheardNodes()
	// A node may have gone on in another journal, as after a restore.
	latest := map[string]time.Time{}
	for _, node := range r.Nodes {
		if node.CompleteThrough.After(latest[node.Name]) {
			latest[node.Name] = node.CompleteThrough
		}
	}
	for _, node := range r.Nodes {
		since := node.Name + " (since " + words.Moment(node.CompleteThrough) + ")"
		stale := r.Period.To.Sub(node.CompleteThrough) > staleContact
		switch {
		case !node.Complete || slices.Contains(unheard, node.Name) || !node.CompleteThrough.Before(r.Period.To):
		case node.State == "silent" || (stale && node.State == "running"):
			silent = append(silent, since)
		case stale && !node.CompleteThrough.Before(latest[node.Name]):
			stopped = append(stopped, since)
		}
	}
	return silent, stopped
}

func (r *Report) completenessLines() (lines []string) {
	add := func(what string, names []string) {
		if len(names) > 0 {
			lines = append(lines, what+": "+words.Names(names, highlightNames)+".")
		}
	}
	silent, stopped := r.quietNodes()
	add("Enrolled, and never heard from in this period", r.UnheardNodes())
	add("Silent at the close", silent)
	add("Stopped, with no word up to the close", stopped)
	if len(lines) > 0 {
		lines = append(lines, "What a node has done without reaching the record is not in this report.")
	}
	return append(lines, r.firstObserved(evidence.HomeRestored)...)
}

// qualification keeps "complete" from speaking for nodes that the record knows nothing of.
func (r *Report) qualification() string {
	silent, _ := r.quietNodes()
	var parts []string
	if unheard := len(r.UnheardNodes()); unheard > 0 {
		parts = append(parts, words.CountOf(unheard, "enrolled node")+" that the period has no word from")
	}
	if len(silent) > 0 {
		parts = append(parts, words.CountOf(len(silent), "node")+" after falling silent")
	}
	if len(r.observed(evidence.HomeRestored)) > 0 {
		parts = append(parts, "what was lost when a home was restored")
	}
	if len(parts) == 0 || r.Result == evidence.EvidenceIncomplete {
		return ""
	}
	return " It does not speak for " + strings.Join(parts, ", or for ") + "."
}

func (r *Report) misuseLines() []string {
	if len(r.Misuse) == 0 {
		return nil
	}
	callers := map[string]bool{}
	for _, misuse := range r.Misuse {
		callers[misuse.Caller] = true
	}
	return []string{fmt.Sprintf("The gate rejected %s with a token that was replayed, "+
		"guessed or meant for another call, by %s.",
		words.CountOf(len(r.Misuse), "call"), words.Names(slices.Sorted(maps.Keys(callers)), highlightNames))}
}

// MisuseInWords says what was wrong with a token.
func MisuseInWords(reason events.Rejection) string {
	switch reason {
	case events.RejectedReplayed:
		return "spent, and sent again"
	case events.RejectedUnknown:
		return "unknown to the gate"
	case events.RejectedOtherServer:
		return "for another server"
	case events.RejectedOtherTool:
		return "for another tool"
	case events.RejectedOtherCaller:
		return "another caller's"
	case events.RejectedOtherArguments:
		return "for other arguments"
	}
	return string(reason)
}

// AnchorInWords says what the verification trusted, and so what it rules out.
func AnchorInWords(anchor evidence.Anchor) string {
	switch {
	case anchor.RosterEntry == 0:
		return "The fingerprint alone, which can't show that the file leaves out a later revocation."
	case anchor.Time.IsZero():
		return fmt.Sprintf("The fingerprint and roster entry %d, which the file does not have.", anchor.RosterEntry)
	}
	return fmt.Sprintf("The fingerprint and roster entry %d, of %s. The file has every revocation up to it.",
		anchor.RosterEntry, words.Moment(anchor.Time))
}
