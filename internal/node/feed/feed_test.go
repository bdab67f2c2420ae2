package feed

import (
	"fmt"
	"testing"
	"testing/synctest"
	"time"

	"github.com/rangekit/rangekit/internal/spanset"
	"github.com/rangekit/rangekit/internal/wire"
	"github.com/rangekit/rangekit/rangedesc"
)

func span(from, to string) rangedesc.Span {
	return rangedesc.Span{Start: []byte(from), End: []byte(to)}
}

// subscribed runs test on a feed in which one client watches [a, m) and [c, p).
func subscribed(t *testing.T, test func(f *Feed, poll func(wire.Poll) string)) {
	synctest.Test(t, func(t *testing.T) {
		f := New()
		go f.Run(t.Context())
		var mailbox uint64
		for i, s := range []rangedesc.Span{span("a", "m"), span("c", "p")} {
			var err error
			if mailbox, err = f.Subscribe(&wire.Subscription{Client: 7, Watch: uint64(i + 1), Span: s}); err != nil {
				t.Fatal(err)
			}
		}
		test(f, func(p wire.Poll) string {
			synctest.Wait()
			p.Mailbox = mailbox
			n, err := f.Poll(t.Context(), &p)
			if err != nil {
				return "gone"
			}
			return fmt.Sprint(n.Number, n.Changed, n.Lost, n.Unused)
		})
	})
}

func want(t *testing.T, got, want string) {
	t.Helper()
	if got != want {
		t.Errorf("got %s, want %s", got, want)
	}
}

func TestNoticesAreSentUntilTheyHaveBeenSeen(t *testing.T) {
	subscribed(t, func(f *Feed, poll func(wire.Poll) string) {
		f.Wrote([]rangedesc.Span{span("x", "y"), span("d", "e"), span("n", "o")})
		const first = `1 [["d", "e") ["n", "o")] [] false`
		want(t, poll(wire.Poll{}), first)
		f.Lost(spanset.Of(span("", "b")))
		want(t, poll(wire.Poll{}), first)
		want(t, poll(wire.Poll{Seen: 1}), `2 [] [[min, "b")] false`)
		want(t, poll(wire.Poll{Seen: 2}), `2 [] [] false`)
	})
}

func TestPollDropsOnlyTheWatchesThatItKnowsToHaveEnded(t *testing.T) {
	subscribed(t, func(f *Feed, poll func(wire.Poll) string) {
		want(t, poll(wire.Poll{Newest: 1}), `0 [] [] false`)
		f.Wrote([]rangedesc.Span{span("a", "b"), span("d", "e")})
		want(t, poll(wire.Poll{Newest: 2, Open: []uint64{2}}), `1 [["d", "e")] [] false`)
		want(t, poll(wire.Poll{Seen: 1, Newest: 2}), `1 [] [] true`)
		want(t, fmt.Sprint(f.WantsWrites()), "false")
	})
}

func TestMailboxOfAClientThatHasGoneIsDropped(t *testing.T) {
	subscribed(t, func(f *Feed, poll func(wire.Poll) string) {
		time.Sleep(keepFor)
		want(t, poll(wire.Poll{}), "gone")
		want(t, fmt.Sprint(f.WantsWrites()), "false")
	})
}
