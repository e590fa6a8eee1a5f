package analysis_test

import (
	"bytes"
	"fmt"
	"testing"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	"github.com/stretchr/testify/require"

	"github.com/countersign-audit/countersign/cmd/report/internal/analysis"
	"github.com/countersign-audit/countersign/events"
	"github.com/countersign-audit/countersign/evidence"
	forge "github.com/countersign-audit/countersign/internal/testkit/evidencetest"
	"github.com/countersign-audit/countersign/internal/words"
)

var october = time.Date(2026, time.October, 1, 0, 0, 0, 0, time.UTC)

// released is a report of n releases, a minute apart, of which the first k deviate. Approval i takes i seconds.
func released(n, k int) *analysis.Report {
	r := &evidence.Verdict{Period: evidence.Period{From: october, To: october.AddDate(0, 1, 0), Zone: "UTC", Location: time.UTC}}
	for i := range n {
		issued := october.Add(time.Duration(i) * time.Minute)
		c := &evidence.Challenge{
			ID: fmt.Sprint(i), IssuedAt: issued, State: evidence.Consumed, Outcome: evidence.Executed, Assurance: events.AssuranceKey, Quorum: 1,
			Decisions: []evidence.Decision{{Approver: "bo", Verdict: events.Approve, At: issued.Add(time.Duration(i) * time.Second)}},
		}
		if i < k {
			c.Exceptions, r.Exceptions = []evidence.Kind{evidence.TooFewApprovals}, append(r.Exceptions, evidence.Finding{Kind: evidence.TooFewApprovals, Challenge: c.ID})
		}
		r.Authorizations = append(r.Authorizations, c)
	}
	return analysis.Of(forge.Total(r))
}

func redone(r *analysis.Report) *analysis.Report { return analysis.Of(forge.Total(&r.Verdict)) }

func TestTheDeviationBoundIsClopperPearson(t *testing.T) {
	// With no failures the bound is 1 - 0.05^(1/n). At 0.0466, one failure or none in 100 has probability 0.05.
	for _, c := range []struct {
		k, n int
		want string
	}{{0, 1, "95%"}, {0, 59, "4.95%"}, {0, 299, "0.997%"}, {0, 2995, "0.1%"}, {1, 100, "4.66%"}, {3, 3, "100%"}} {
		d := released(c.n, c.k).Risk.Deviation
		require.Equal(t, []any{c.k, c.n, c.want}, []any{d.K, d.N, analysis.Percent(*d.UpperBound)})
		require.Contains(t, d.Statement, c.want)
	}
}

func TestTheBoundIsWithheldWithNoReleasesOrIncompleteEvidence(t *testing.T) {
	incomplete := released(59, 1)
	incomplete.Gaps = []evidence.Finding{{Kind: evidence.GapChain}}
	incomplete = redone(incomplete)
	require.Equal(t, evidence.EvidenceIncomplete, incomplete.Result)

	for _, r := range []*analysis.Report{released(0, 0), incomplete} {
		require.Nil(t, r.Risk.Deviation.UpperBound)
		require.Contains(t, r.Risk.Deviation.Statement, "withheld")
	}
}

func TestARunWithoutReleaseIsNeitherStoppedNorLeftOutSilently(t *testing.T) {
	r := released(10, 1)
	r.Unreleased = []*evidence.Challenge{
		{ID: "ran", State: evidence.Expired, Exceptions: []evidence.Kind{evidence.ExecutedWithoutConsumption}}, {ID: "denied", State: evidence.Denied},
	}
	r.Exceptions = append(r.Exceptions, evidence.Finding{Kind: evidence.ExecutedWithoutConsumption, Challenge: "ran"})
	r = redone(r)

	require.Equal(t, "12 held, 1 stopped", r.Risk.BowTie.Preventive[1].Figure)
	require.Contains(t, r.Risk.Deviation.Statement, "leaves out 1 exception")
}

func TestTheBowTieShowsAGapThatIsInNoNodesChain(t *testing.T) {
	r := released(0, 0)
	r.Nodes, r.Gaps = []evidence.Node{{Complete: true}}, []evidence.Finding{{Kind: evidence.GapNoClosingSeal}}
	r = redone(r)

	require.Equal(t, "no releases", r.Risk.BowTie.Mitigating[0].Figure)
	require.Equal(t, "1 of 1 node complete; 1 gap", r.Risk.BowTie.Mitigating[1].Figure)
}

func TestATestsUnitAgreesWithItsPopulation(t *testing.T) {
	for plural, singular := range map[string]string{"seals": "seal", "roster entries": "roster entry", "releases, 1 carried in": "release, 1 carried in"} {
		require.Equal(t, singular, analysis.Counted(evidence.Test{Population: 1, Unit: plural}))
		require.Equal(t, plural, analysis.Counted(evidence.Test{Population: 2, Unit: plural}))
	}
}

func TestTimesToDecideAreRankedAndBanded(t *testing.T) {
	factors := released(100, 0).Risk.HumanFactors

	require.Equal(t, []analysis.ApproverLoad{{Name: "bo", Approvals: 100, MedianSeconds: 49, UnderTwoSeconds: 2, BusiestHour: 60}}, factors.Load)
	require.InDelta(t, 89, factors.P90Seconds, 0)
	var counts []int
	for _, band := range factors.TimeToDecide {
		counts = append(counts, band.Count)
	}
	require.Equal(t, []int{2, 8, 20, 30, 40, 0, 0, 0, 0}, counts)
}

func TestTheTrendFitsAnyPeriodAndLosesNoChallenge(t *testing.T) {
	const day = 24 * time.Hour
	for length, unit := range map[time.Duration]string{
		time.Millisecond: "minute", day: "hour", 31 * day: "day", 92 * day: "week", 800 * day: "month", 40_000 * day: "year",
	} {
		r := released(100, 0)
		r.Period.To = october.Add(length)
		r = redone(r)

		total := 0
		for _, bucket := range r.Risk.Trend.Buckets {
			total += bucket.Consumed
		}
		require.Equal(t, []any{unit, 100}, []any{r.Risk.Trend.Unit, total})
		require.LessOrEqual(t, len(r.Risk.Trend.Buckets), analysis.MaxBuckets)
	}
}

func TestDualAuthorizationIsClaimedOnlyForAQuorumOfTwo(t *testing.T) {
	r := released(2, 0)
	require.NotContains(t, fmt.Sprint(r.Risk.Frameworks), "AC-3(2)")

	r.Authorizations[0].Quorum = 2
	r = redone(r)

	require.Contains(t, fmt.Sprint(r.Risk.Frameworks), "AC-3(2)")
}

func TestAnEmptyReportHasEveryKeyThatScriptsRead(t *testing.T) {
	var written bytes.Buffer
	require.NoError(t, analysis.JSON(&written, released(0, 0)))
	var keys map[string]jsontext.Value
	require.NoError(t, json.Unmarshal(written.Bytes(), &keys))

	require.JSONEq(t, `"no-occurrences"`, string(keys["result"]))
	require.JSONEq(t, `[]`, string(keys["authorizations"]))
	require.JSONEq(t, `[]`, string(keys["exceptions"]))
	require.JSONEq(t, `{"issued":0,"consumed":0,"denied":0,"withdrawn":0,"expired":0,"pending":0,"expired_unanswered":0,"expired_approved_unused":0}`, string(keys["challenges"]))
}

func TestAReportDoesNotVouchForTheTimeBeforeTheDeployment(t *testing.T) {
	h := forge.New(t, october)
	h.Seal()
	require.NotContains(t, analysis.Of(h.Report(forge.Everything)).Summary, "begins only")

	r := analysis.Of(h.Report(forge.Between(october.AddDate(-1, 0, 0), time.Time{})))

	require.Contains(t, r.Summary, "The record begins only at "+words.Moment(r.RosterChanges[0].Time))
}

func TestTheTrendHasAllHoursOfADayOnWhichTheClocksGoBack(t *testing.T) {
	r := released(25, 0)
	r.Period = forge.Days(t, "Europe/Berlin", "2026-10-25", "2026-10-26")
	for i, c := range r.Authorizations {
		c.IssuedAt = r.Period.From.Add(time.Duration(i)*time.Hour + 30*time.Minute)
	}

	buckets := redone(r).Risk.Trend.Buckets

	require.Len(t, buckets, 25)
	for _, bucket := range buckets {
		require.Equal(t, 1, bucket.Consumed, bucket.Label)
	}
}

func TestTheCommandThatReperformsAReportDrawsItsSample(t *testing.T) {
	r := released(1, 0)
	r.Sample = evidence.Sample{Size: 7, Seed: "her own"}

	require.Contains(t, redone(r).Commands.Verify, "--sample 7 --seed 'her own'")
}

func TestANodeThatWentOnInAnotherJournalIsNotCalledStopped(t *testing.T) {
	r := released(0, 0)
	r.Period.To = october.Add(time.Hour)
	stopped := func(name string, at time.Time) evidence.Node {
		return evidence.Node{Name: name, Complete: true, State: "stopped", CompleteThrough: at}
	}
	r.Nodes = []evidence.Node{stopped("server", october), stopped("laptop", october), stopped("server", r.Period.To)}

	said := fmt.Sprint(redone(r).Highlights)
	require.Contains(t, said, "Stopped, with no word up to the close: laptop (since")
	require.NotContains(t, said, "server (since")
}
