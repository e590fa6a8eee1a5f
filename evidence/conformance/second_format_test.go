package conformance_test

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/countersign-audit/countersign/events"
	"github.com/countersign-audit/countersign/events/roster"
	"github.com/countersign-audit/countersign/evidence"
	forge "github.com/countersign-audit/countersign/internal/testkit/evidencetest"
)

var secondFormatRecipes = slices.Concat(recordRecipes, keyRecipes, adminRecipes, outsiderRecipes, ruleRecipes, standingRecipes)

// restoreEast has the east node go on from a backup, tables included, that was made an hour before.
func restoreEast(w *world) {
	w.run(w.west, forge.Write, w.bo)
	w.east.Heartbeat()
	w.seal()
	backedUp := w.Now
	w.Advance(time.Hour)
	w.east.Append(events.Draft{Data: events.JournalReplaced{Cause: events.JournalCopied, LastRecord: backedUp, WithTables: true}})
}

var recordRecipes = []recipe{
	{"restored-unheard", "The tables went back to a backup, and a node that may have released calls since is not heard from.", "chain-gap", func(w *world) {
		restoreEast(w)
		w.Advance(time.Second)
		w.Seal()
		w.collect()
	}},
	{"restored-heard", "The same, but that node is heard from afterwards.", clean, func(w *world) {
		restoreEast(w)
		w.seal()
	}},
	{"restored-removed", "The same, but that node is removed, and so can send nothing more.", clean, func(w *world) {
		restoreEast(w)
		w.Remove(events.MemberNode, "west")
		w.Advance(time.Second)
		w.Seal()
		w.collect()
	}},
	{"both-formats", "The period spans an upgrade, and a challenge stays open across it.", clean, func(w *world) {
		w.found(1)
		w.run(w.east, forge.Write, w.bo)
		waiting := w.issue(w.east, forge.Write)
		w.seal()
		w.upgrade()
		placed := forge.DefaultPolicy()
		placed.Place = "5d41402abc4b"
		w.east.SetPolicy(placed)
		waiting.Issued.Place = placed.Place
		waiting.Approve(w.bo).Consume().Execute()
		w.run(w.east, forge.Write, w.chi)
	}},
	{"newer-format", "The manifest has a version that no release reads.", newerFormat, func(w *world) {
		w.replace(evidence.ManifestFile, `"version": \d+`, `"version": 999`)
	}},
	{"activity", "Seals count calls at level 1, before and in the period; the manifest's count is ignored.", empty, func(w *world) {
		w.east.RunUnheld(forge.DefaultPolicy(), "create_directory", 5)
		w.from = w.boundary()
		w.east.RunUnheld(forge.DefaultPolicy(), "create_directory", 37)
		w.east.Sealed().Calls[0].Failed = 2
		w.replace(evidence.ManifestFile, `"activity": \[\]`, `"activity": [{"server":"records","tool":"x","executed":9,"failed":0}]`)
	}},
	{"policy-in-parts", "A policy takes two events.", clean, func(w *world) {
		policy := forge.DefaultPolicy()
		for i := range 300 {
			policy.Tools = append(policy.Tools, events.ToolPolicy{Name: fmt.Sprint("read_", i), Basis: strings.Repeat("declared ", 100)})
		}
		w.east.SetPolicy(policy)
		w.run(w.east, forge.Write, w.bo)
	}},
	{"disclosure", "One call's arguments are disclosed, and another's were not kept.", clean, func(w *world) {
		c, disclosure := w.issueWith(w.east, forge.Write, `{"amount":5000,"to":"Trần","dry_run":false}`)
		c.Approve(w.bo).Consume().Execute()
		other := w.run(w.east, forge.Write, w.bo)
		w.disclose(disclosure, evidence.Disclosure{Challenge: other.ID, Status: evidence.NotKept})
	}},
	{"false-disclosure", "A disclosed value is not the one committed to.", "false-disclosure", func(w *world) {
		c, disclosure := w.issueWith(w.east, forge.Write, `{"amount":5000}`)
		c.Approve(w.bo).Consume().Execute()
		disclosure.Arguments[0].Value = "5"
		w.disclose(disclosure)
	}},
	{"other-place", "A call was released by a server of the same name in another place.", "digest-differs", func(w *world) {
		w.issue(w.east, forge.Write).Approve(w.bo).Consume(func(c *events.TokenConsumed) { c.Place = "5d41402abc4b" })
	}},
	{"tightened", "A killed gate still counts as running when a stricter one starts.", empty, func(w *world) {
		w.east.SetPolicy(policyWith("bank", forge.Drop, quorumOfOne))
		w.from = w.boundary()
		w.east.Kill()
		w.Advance(time.Minute)
		w.east.Start(policyWith("bank", forge.Drop, func(*events.ToolPolicy) {}))
	}},
	{"weaker-gate-goes-on", "A gate from before the period runs on beside a stricter one.", "control-weakened", func(w *world) {
		w.east.SetPolicy(policyWith("bank", forge.Drop, quorumOfOne))
		w.west.SetPolicy(policyWith("bank", forge.Drop, func(*events.ToolPolicy) {}))
		w.from = w.boundary()
	}},
	{"stricter-policy-sealed-late", "A gate runs on beside a stricter one whose policy is claimed in the period, and covered after it.", "control-weakened", func(w *world) {
		w.east.SetPolicy(policyWith("bank", forge.Drop, quorumOfOne))
		w.from = w.boundary()
		w.west.Offline = true
		w.west.SetPolicy(policyWith("bank", forge.Drop, func(*events.ToolPolicy) {}))
		w.to = w.boundary()
		w.west.Reconnect()
	}},
	{"misdated-seal", "A seal is dated 40 days ahead, and the next says so.", clean, func(w *world) {
		w.run(w.east, forge.Write, w.bo)
		after := w.seal().Time
		w.run(w.east, forge.Write, w.bo)
		w.Advance(wrongBy)
		wrong := w.Seal().Sequence
		before := w.Advance(time.Minute - wrongBy)
		runs := []events.Misdated{{First: wrong, Last: wrong, After: after, Before: before.Add(time.Millisecond)}}
		w.Seal(func(s *events.Sealed) { s.Misdated, s.Corrects = runs, true })
		w.to = w.Advance(time.Minute)
		w.seal(func(s *events.Sealed) { s.Misdated = runs })
		w.collect()
	}},
	{"clock-set-back", "The closing seal says that its clock was not believed.", "wrong-clock", func(w *world) {
		w.to = w.Advance(time.Minute)
		w.seal(func(s *events.Sealed) { s.Clock = start.Add(-time.Hour) })
		w.collect()
	}},
	{"slow-opening-seal", "The opening seal is dated 40 days back, and covers a call of the period.", "wrong-clock", func(w *world) {
		w.from = w.Advance(wrongBy)
		w.run(w.east, forge.Write, w.bo)
		w.sealBySlowClock()
	}},
	{"slow-misdated-seal", "A seal that is put 40 days back, after the opening one, covers a call of the period.", "wrong-clock", func(w *world) {
		w.from = w.Advance(wrongBy)
		w.run(w.east, forge.Write, w.bo)
		wrong := w.sealBySlowClock()
		runs := []events.Misdated{{First: wrong.Sequence, Last: wrong.Sequence, After: start, Before: wrong.Time.Add(time.Hour)}}
		w.to = w.Advance(time.Minute)
		w.seal(func(s *events.Sealed) { s.Misdated, s.Corrects = runs, true })
		w.collect()
	}},
}

var keyRecipes = []recipe{
	{"successor", "A new key goes on with the journal of a revoked one.", clean, func(w *world) {
		w.run(w.east, forge.Write, w.bo)
		w.seal()
		next := w.NewSigner()
		enrolled := roster.Node("east", events.RoleGate, next.Public())
		enrolled.Succeeds = w.east.Sealed().Owner
		w.Remove(events.MemberNode, "east")
		w.Amend(enrolled)
		w.boundary()
		w.east.Signer = next
		w.run(w.east, forge.Write, w.bo)
	}},
	{"not-the-owner", "One node's key writes in another's journal.", "bad-signature", func(w *world) {
		w.east.Signer = w.west.Signer
		w.run(w.east, forge.Write, w.bo)
	}},
	{"revoked-node", "A revoked key writes after its cut-off, under an earlier date.", "bad-signature", func(w *world) {
		w.Remove(events.MemberNode, "east")
		w.boundary()
		w.east.Skew = -time.Hour
		w.run(w.east, forge.Write, w.bo)
	}},
	{"revoked-sealer", "The seals end with one by a revoked key.", "bad-signature", func(w *world) {
		w.run(w.east, forge.Write, w.bo)
		w.Remove(events.MemberNode, "ingest")
	}},
}

func (w *world) publish(policy events.Policy) {
	w.govern(w.Roster.Publication(policy.Server, forge.FloorOf(policy)))
}

var adminRecipes = []recipe{
	{"admins", "Admins add an admin, raise their quorum, fill a group and replace the root key.", clean, func(w *world) {
		w.Amend(roster.Admin("ana"))
		w.govern(roster.Admin("bo"), events.QuorumSet{Admins: 2})
		next := w.NewSigner()
		w.enact(w.propose(roster.InGroup("finance", "chi"), roster.Root(next.Public())).Approve(w.ana, w.bo).Consume()).Execute()
		w.east.SetPolicy(policyWith("bank", forge.Write, func(tool *events.ToolPolicy) {
			tool.Requirement.Approvers = []string{"@finance"}
		}))
		w.run(w.east, forge.Write, w.chi)
		w.Root = next
		w.Remove(events.MemberApprover, "chi")
	}},
	{"published-weakening", "An admin publishes a lower quorum, and a gate applies it.", clean, func(w *world) {
		w.Amend(roster.Admin("ana"))
		weaker := policyWith("records", forge.Drop, quorumOfOne)
		w.publish(weaker)
		w.east.SetPolicy(w.Applying(weaker))
		w.run(w.east, forge.Drop, w.bo)
	}},
	{"policy-ignored", "A gate releases a call under less than is published.", "policy-ignored", func(w *world) {
		w.Amend(roster.Admin("ana"))
		w.east.SetPolicy(policyWith("bank", forge.Drop, quorumOfOne))
		w.publish(policyWith("bank", forge.Drop, func(*events.ToolPolicy) {}))
		w.run(w.east, forge.Drop, w.bo)
	}},
	{"policy-ignored-idle", "A gate is heard for half an hour under less than is published.", "policy-ignored", func(w *world) {
		w.Amend(roster.Admin("ana"))
		w.east.SetPolicy(policyWith("bank", forge.Drop, quorumOfOne))
		w.publish(policyWith("bank", forge.Drop, func(*events.ToolPolicy) {}))
		for range 5 {
			w.seal()
			w.Advance(6 * time.Minute)
		}
	}},
	{"root-recovery", "The root key enrols an approver although there is an admin.", "root-recovery", func(w *world) {
		w.Amend(roster.Admin("ana"))
		_, mallory := w.Stranger("mallory")
		w.Amend(forge.Recovery(mallory))
	}},
	{"root-without-admins", "The same, and the entry is not marked as a recovery.", "roster-gap", func(w *world) {
		w.Amend(roster.Admin("ana"))
		_, mallory := w.Stranger("mallory")
		w.smuggle(w.Root, mallory)
	}},
	{"not-an-admin", "A roster entry rests on the approval of someone who is no admin.", "roster-gap", func(w *world) {
		w.Amend(roster.Admin("ana"))
		w.smuggle(w.west.Signer, w.enactments(w.propose(roster.Admin("bo")).Approve(w.bo))[0])
	}},
	{"other-change", "A roster entry makes another change than the admin approved.", "roster-gap", func(w *world) {
		w.Amend(roster.Admin("ana"))
		c := w.propose(roster.Admin("bo")).Approve(w.ana)
		c.Issued.Proposal = &events.Proposal{Changes: events.Changes(roster.Admin("chi"))}
		w.smuggle(w.west.Signer, w.enactments(c)[0])
	}},
	{"enacted-after-expiry", "A node kept an admin's approval for a day, and then used it.", "consumed-after-expiry", func(w *world) {
		w.Amend(roster.Admin("ana"))
		kept := w.propose(roster.Admin("bo")).Approve(w.ana)
		w.Advance(24 * time.Hour)
		w.seal()
		w.enact(kept)
	}},
}

var outsiderRecipes = []recipe{
	{"witnessed", "A witness has cosigned the seals around the period.", clean, func(w *world) {
		w.liveEndorsed(w.demandWitness())
	}},
	{"time-stamped", "An authority has stamped them.", clean, func(w *world) { w.liveEndorsed(w.demandAuthority()) }},
	{"adjacent-seals", "Cosignatures are sparse, so the file has seals from beyond the period.", clean, func(w *world) {
		witness := w.demandWitness()
		require.True(w.t, w.Endorse(witness))
		w.boundary()
		w.from = w.boundary()
		w.run(w.east, forge.Write, w.bo)
		w.to = w.boundary()
		w.boundary()
		require.True(w.t, w.Endorse(witness))
		w.collect()
	}},
	{"other-witness", "The cosignatures are by another key of the same name.", "not-witnessed", func(w *world) {
		w.liveEndorsed(forge.NewWitness(w.t, w.demandWitness().Name()))
	}},
	{"other-authority", "The stamps are by another authority of the same name.", "not-witnessed", func(w *world) {
		w.demandAuthority()
		w.liveEndorsed(forge.NewAuthority(w.t, "Example Stamps"))
	}},
	{"witness-left-behind", "The witness has not cosigned the closing seal.", "not-witnessed", func(w *world) {
		require.True(w.t, w.Endorse(w.demandWitness()))
		w.run(w.east, forge.Write, w.bo)
	}},
	{"stamped-late", "The first stamp came two days after the seals' dates.", "not-witnessed", func(w *world) {
		w.to = w.boundary()
		w.Advance(48 * time.Hour)
		require.True(w.t, w.Endorse(w.demandAuthority()))
		w.collect()
	}},
	{"false-prefix", "The log's first line is of other seals. Nobody need demand a witness.", "not-witnessed", func(w *world) {
		w.liveEndorsed(forge.NewWitness(w.t, "audit.example/witness"))
		w.replace(evidence.LogFile, `"subtrees":\["[^"]{8}`, `"subtrees":["AAAAAAAA`)
	}},
}
