package evidence

import (
	"cmp"
	"fmt"
	"time"

	"github.com/countersign-audit/countersign/events"
	"github.com/countersign-audit/countersign/internal/words"
)

// HomeRestored is the observation that a node went on from a copy of its home, or after losing its journal.
const HomeRestored Kind = "home-restored"

// A replacement is the first event of a journal that took another's place.
type replacement struct {
	location
	events.JournalReplaced
	// copied is the last time at which the copy is known to have had everything.
	copied time.Time
}

// judgeRestores says what a restore may have taken from the record. The challenges must have been examined.
func (v *verifier) judgeRestores() {
	for _, r := range v.replacements {
		if r.Cause == events.JournalOfOtherKey {
			continue
		}
		lostTables := r.WithTables && !v.sealedBeyond(r)
		r.copied = v.copiedAt(r)
		spansPeriod := r.copied.Before(v.period.To) && r.time.After(v.period.From)
		if r.inPeriod || (lostTables && spansPeriod) {
			v.observations = append(v.observations, r.finding(HomeRestored, "", "%s", r.describe(lostTables)))
		}
		if lostTables {
			v.doubtUnusedApprovals(r)
		}
		if lostTables && spansPeriod {
			v.awaitOtherNodes(r)
		}
	}
}

// copiedAt goes by the seals too, since a team's server may record nothing of its own for months.
func (v *verifier) copiedAt(r *replacement) time.Time {
	copied := r.LastRecord
	for _, seal := range v.coverage.Seals[:r.seal] {
		if seal.Time.Before(r.time) {
			copied = later(copied, seal.Time)
		}
	}
	return copied
}

// sealedBeyond reports whether the seals have word from the old journal that its copy lacks. The tables then outlived the copy.
func (v *verifier) sealedBeyond(r *replacement) bool {
	span := v.coverage.Span(events.NodeSource(r.Previous, events.Authorization))
	return span != nil && span.Last.LastContact.After(r.LastRecord)
}

func (r *replacement) describe(lostTables bool) string {
	what := "found its journal to be a copy"
	if r.Cause == events.JournalLost {
		what = "had lost its journal"
	}
	limit := "Whatever that journal held and had not sent is not in the record."
	if lostTables {
		limit = fmt.Sprintf("The tables were in the copy too, so whatever was recorded between %s and then is gone, "+
			"unless another node has sent it again.",
			words.Instant(r.copied))
	}
	return fmt.Sprintf("At %s, node %q %s (%.26s), and began a new one. %s",
		words.Instant(r.time), r.node, what, cmp.Or(r.Previous, "unknown"), limit)
}

// awaitOtherNodes makes a gap of each node that has not been heard from since the tables went back. A silent node is
// otherwise known to have released nothing, because the broker has each release first. Now only its journal may have one.
func (v *verifier) awaitOtherNodes(r *replacement) {
	for _, member := range v.members.ofKind(events.MemberNode) {
		if member.Role != events.RoleGate || member.Until != 0 || member.Name == r.node || member.EnrolledAt.After(r.time) {
			continue
		}
		if last, _ := v.lastHeard(member); last.Before(r.time) {
			v.addGap(Finding{Kind: GapChain, Node: member.Name, Time: r.time, Detail: fmt.Sprintf(
				"Node %q has not been heard from since %s, when the tables went back to a backup of %s. Calls that it released "+
					"in between are in its journal alone. A gate started on that node sends them again.",
				member.Name, words.Instant(r.time), words.Instant(r.copied))})
		}
	}
}

// doubtUnusedApprovals makes a gap of each call that could be released when the copy was made. A release would
// have gone with the tables, so the evidence can't say that there was none.
func (v *verifier) doubtUnusedApprovals(r *replacement) {
	for _, d := range v.challenges {
		row := d.row
		if row == nil || row.State == Consumed || row.State == Denied || row.State == Withdrawn {
			continue
		}
		releasable := d.issuances[0].mode == events.ModeRelay || len(row.Approvers) >= max(row.Quorum, 1)
		if releasable && row.IssuedAt.Before(r.time) && row.ExpiresAt.After(r.copied) {
			v.addGap(r.finding(GapChain, d.id,
				"Challenge %s (%s) stood approved in a backup that node %q was restored from, tables included. "+
					"Whether it ran between %s and %s is not in the record.",
				d.id, row.Tool, r.node, words.Instant(r.copied), words.Instant(r.time)))
		}
	}
}
