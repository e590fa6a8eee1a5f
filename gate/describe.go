package gate

import (
	"fmt"
	"strings"

	"github.com/countersign-audit/countersign/events"
	"github.com/countersign-audit/countersign/internal/arguments"
)

// maxRecordedTotal keeps an event within its size, however many arguments the policy has recorded.
const maxRecordedTotal = 32 << 10

// describe adds to a challenge what the record may know of the arguments, and gives what its approvers are shown.
// The files are as the gate found them, and the server's place is g.where; neither is masked yet.
func (g *Gate) describe(payload *events.ChallengeIssued, judged *ruling, files []events.File, reason string) (events.SaltedView, error) {
	r := judged.treatment
	masker := &arguments.Masker{Show: r.Show, Hide: r.Mask}
	view := events.View{Where: arguments.MaskPlace(g.where)}
	var err error
	view.Arguments, view.Masked, err = masker.Arguments(judged.object)
	if err != nil {
		return nil, err
	}
	view.Files = g.showFiles(r.mode, files, view, masker)
	view.Offer = judged.offer(payload.Call, view)
	masker.Renew()
	view.Reason, _ = masker.Text(reason)
	salted, err := view.Salted()
	if err != nil {
		return nil, err
	}
	payload.ViewHash = salted.Hash()
	payload.Arguments, err = salted.Commit(r.listing())
	return salted, err
}

// reasonOf gives an agent's reason as it is kept.
func reasonOf(given string) (string, error) {
	if len(given) > MaxReasonBytes {
		return "", fmt.Errorf("%w: the reason has %d bytes, and the limit is %d", ErrInvalidCall, len(given), MaxReasonBytes)
	}
	return strings.TrimSpace(strings.ToValidUTF8(given, "\uFFFD")), nil
}

// listing says how one event lists each argument.
func (r *treatment) listing() func(name, value string) events.Listing {
	recorded := 0
	return func(name, value string) events.Listing {
		size := len(name) + min(len(value), events.MaxRecordedBytes)
		if arguments.Names(r.Record, name) && recorded+size <= maxRecordedTotal && !arguments.HoldsOwnSecret(value) {
			recorded += size
			return events.ListWithValue
		}
		if arguments.IsParameterName(name) {
			return events.ListByName
		}
		return events.ListAmongOthers
	}
}
