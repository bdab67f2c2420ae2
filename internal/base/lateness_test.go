package base

import (
	"testing"
	"testing/synctest"
	"time"
)

func TestLatenessRisesAtOnceAndFadesSlowly(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const ms = time.Millisecond
		var l Lateness
		for i, c := range []struct{ late, want time.Duration }{
			{-5 * ms, 0}, {100 * ms, 800 * ms}, {0, 640 * ms}, {10 * ms, 512 * ms}, {time.Hour, time.Second},
		} {
			l.Note(time.Now().Add(-c.late))
			if got := l.RoundTrip(time.Second); got != c.want {
				t.Errorf("after timer %d, which was %v late, a round trip is %v, want %v", i, c.late, got, c.want)
			}
		}
	})
}
