package inbox_test

import (
	"fmt"
	"net"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"strings"
	"testing"
	"time"

	"github.com/chromedp/chromedp/kb"
	"github.com/stretchr/testify/require"

	"github.com/countersign-audit/countersign/events"
	"github.com/countersign-audit/countersign/gate"
	"github.com/countersign-audit/countersign/gate/inbox"
	"github.com/countersign-audit/countersign/internal/testkit/browsertest"
	"github.com/countersign-audit/countersign/internal/testkit/testbed"
)

func TestAReviewKeepsHerChoices(t *testing.T) {
	d := newFixture(t, nil)
	b := d.browser()
	first, second := d.hold("send_mail", `{"to":"one"}`), d.hold("send_mail", `{"to":"two"}`)
	unticked := d.hold("send_mail", `{"to":"three"}`)
	b.Await("to: three")
	b.Click("#review")
	b.Click("#call-" + unticked.ID + " input")
	b.Await("Approve 2 calls")
	b.Click("#to-history")
	b.Await("No call has ended yet")
	late := d.hold("send_mail", `{"to":"four"}`)
	b.Back()
	b.Await("Approve 2 calls")
	b.Await("Not in this list: 1 more call")

	b.Click("#tick-all")
	b.Await("Tick all")
	require.False(t, b.Shows("#approve, #deny, input:checked"))
	b.Click("#call-" + first.ID + " input")
	b.Click("#approve")
	b.Await("You approved 1 call")
	b.Click("#deny-" + first.ID)
	b.Press("On second thought")
	b.Click("#confirm-denial")
	b.Await("Denied by ana")
	require.Contains(t, first.repeat().Challenge, "Reason: On second thought")

	b.Click("#call-" + second.ID + " input")
	b.Click("#deny")
	b.Press("Only this one")
	b.Click("#confirm-denial")
	b.Await("You denied 1 call")
	b.Click("#tick-all")
	require.True(t, b.Shows("#approve") && !b.Shows("#reason"))
	b.Click("#deny")
	require.Empty(t, browsertest.Eval[string](b, `document.getElementById("reason").value`))
	b.Press(kb.Escape)
	b.AwaitGone("Reason optional")
	require.Equal(t, gate.StatusDenied, second.repeat().Status)
	require.Equal(t, gate.StatusWaiting, unticked.repeat().Status)
	require.Equal(t, gate.StatusWaiting, late.repeat().Status)
}

func TestOnAPhoneDenyIsInReachAndTakesTheLongestReason(t *testing.T) {
	d := newFixture(t, nil)
	b := d.browser()
	b.Emulate(360, "light")
	path := "/srv/" + strings.Repeat("a-long-folder/", 30) + "the-end.txt"
	call := d.hold("write_file", fileArguments(t, path, strings.Repeat("a line\n", 1000)))
	b.Await("the-end.txt")
	require.True(t, browsertest.Eval[bool](b, `(() => {
		const line = document.querySelector(".tail"), text = line.firstChild.firstChild, end = document.createRange();
		end.setStart(text, text.length - "the-end.txt".length);
		end.setEnd(text, text.length);
		const box = end.getBoundingClientRect(), room = line.getBoundingClientRect();
		return line.scrollWidth > line.clientWidth && box.left > room.left && box.right <= room.right + 1;
	})()`), "the row shows the end of the path")

	b.Click(".row")
	b.Await("Approve with passkey")
	for _, screens := range []int{0, 10} {
		browsertest.Eval[bool](b, fmt.Sprintf("scrollTo(0, %d * innerHeight), true", screens))
		require.True(t, b.OnScreen("#deny") && !b.OnScreen("#approve"))
	}
	b.Click("#deny")
	require.True(t, b.OnScreen("#reason") && b.OnScreen("#confirm-denial"))
	const emoji = "No ⚠\ufe0f 👩\u200d💻 "
	reason := emoji + strings.Repeat("x", events.MaxReasonBytes-len(emoji))
	b.Paste("#reason", reason+"too much")
	b.Await("2,008 of 2,000 bytes: shorten it by 8")
	require.True(t, b.Shows("#confirm-denial:disabled"))
	b.Paste("#reason", reason)
	b.Click("#confirm-denial")
	b.Await("Denied by ana")
	require.Contains(t, browsertest.Eval[string](b, `document.querySelector(".callout q").textContent`), reason)
	require.Contains(t, call.repeat().Challenge, "Reason: "+reason)
}

func TestACredentialInADenialsReasonIsNeverSigned(t *testing.T) {
	d := newFixture(t, nil)
	b := d.browser()
	call := d.hold("write_file", fileArguments(t, "/srv/notes.txt", "x"))
	b.Click(".row")
	b.Click("#deny")
	// Masked, it is longer than a reason may be.
	const reason = "Not with (password=Xk29fj) in it"
	b.Paste("#reason", reason+strings.Repeat("!", events.MaxReasonBytes-len(reason)))
	b.Click("#confirm-denial")
	b.Await("Denied by ana")
	require.Contains(t, call.repeat().Challenge, "Reason: Not with (password=[masked]) in it")
}

func TestThePageShowsTheTrueStateOnceTheNetworkIsBack(t *testing.T) {
	d := newFixture(t, nil)
	b := d.browser()
	call := d.hold("send_mail", `{"to":"one"}`)
	b.Visit(call.URL)
	b.Await("Approve with passkey")
	d.network.down.Store(true)
	b.Click("#approve")
	b.Await("will show whether your decision arrived")
	d.network.down.Store(false)
	b.Await("your decision has not arrived")
	require.Equal(t, gate.StatusWaiting, call.repeat().Status)

	d.network.on("/decide/finish", func() { d.network.down.Store(true) })
	b.Click("#approve")
	b.Await("will show whether your decision arrived")
	d.network.down.Store(false)
	b.Await("The call runs when the agent repeats it")
	b.AwaitGone("does not answer")
	require.False(t, b.Shows(".problem"))

	d.network.on("/decide/finish", func() { d.network.down.Store(true) })
	b.Click("#deny")
	b.Click("#confirm-denial")
	b.Await("will show whether your decision arrived")
	d.network.down.Store(false)
	b.Await("Denied by ana")
	require.False(t, b.Shows(".problem, dialog"))

	d.network.down.Store(true)
	b.Click("#to-history")
	b.AwaitTrue(`document.querySelector(".problem").textContent.includes("does not answer")`)
	d.network.down.Store(false)
	b.Await("to: one")
	b.AwaitGone("does not answer")
}

func TestEnrolmentSurvivesAReloadAndLeavesNoUselessPasskey(t *testing.T) {
	d := newFixture(t, nil)
	b := browsertest.Open(t)
	open := func() (expire func()) {
		link, end, ended := d.inviteUntilEnded("ana", 3*testbed.Patience)
		b.Visit(d.url)
		b.Visit(link)
		b.Await("Enrol as ana")
		return func() { end(); <-ended }
	}
	open()()
	b.Click("#enrol")
	b.Await("This link does not work")
	require.Zero(t, b.Passkeys())

	// The link ends while she touches the sensor, between the page's two requests.
	expire := open()
	d.network.on("/api/enrol", func() { d.network.on("/api/enrol", expire) })
	b.Click("#enrol")
	b.Await("was not enrolled")
	testbed.Eventually(t, "the passkey to be discarded", func() bool { return b.Passkeys() == 0 })

	// The passkey is enrolled, and the answer is lost.
	open()
	d.network.on("/api/enrol", func() { d.network.on("/api/enrol", func() { d.network.down.Store(true) }) })
	b.Click("#enrol")
	b.Await("does not answer")
	d.network.down.Store(false)
	b.Click("#enrol")
	b.Await("Your passkey is enrolled")
	require.Equal(t, 1, b.Passkeys())
	b.Reload()
	b.Await("Your passkey is enrolled")
	b.Click("#sign-in")
	b.Await("Needs you")
}

func TestSignInAndApprovalWorkBehindAnHTTPSProxy(t *testing.T) {
	d := newFixture(t, nil)
	proxy := httptest.NewUnstartedServer(nil)
	origin := fmt.Sprintf("https://localhost:%d", proxy.Listener.Addr().(*net.TCPAddr).Port)
	d.url = origin + "/approvals"
	behind := httptest.NewServer(d.newInbox(inbox.Config{URL: d.url}))
	t.Cleanup(behind.Close)
	proxy.Config.Handler = httputil.NewSingleHostReverseProxy(&url.URL{Scheme: "http", Host: behind.Listener.Addr().String()})
	proxy.StartTLS()
	t.Cleanup(proxy.Close)
	d.gate = d.openGate(gate.Config{Policy: &gate.Policy{}})
	b := d.browser()
	require.Equal(t, origin, d.Node.Roster().Named(events.MemberApprover, "ana")[0].Passkey.Origin)

	d.Advance(13 * time.Hour)
	b.Await("Sign in to approve")
	call := d.hold("send_mail", `{"to":"one"}`)
	b.Visit(call.URL)
	b.Click("#sign-in")
	b.Click("#approve")
	b.Await("The call runs when")
	require.True(t, call.repeat().Allowed)
}
