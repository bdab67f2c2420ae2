package load

import (
	"fmt"
	"math"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/rangekit/rangekit/internal/wire"
	"github.com/rangekit/rangekit/rangedesc"
)

func runMeter(t *testing.T, test func(*testing.T, *Meter)) {
	synctest.Test(t, func(t *testing.T) {
		tracker := NewTracker()
		go tracker.Run(t.Context())
		test(t, &Meter{Tracker: tracker})
	})
}

// read makes 1,000 reads a second, of 10 bytes.
func read(m *Meter, d time.Duration) {
	for i := range int(d / time.Millisecond) {
		m.Read(fmt.Append(nil, i), 10)
		time.Sleep(time.Millisecond)
	}
}

func TestRateIsKnownAtOnceAndSteadyAfterAWindow(t *testing.T) {
	runMeter(t, func(t *testing.T, m *Meter) {
		for _, c := range []struct {
			more   time.Duration
			steady bool
		}{{1500 * time.Millisecond, false}, {Window - 2*time.Second, false}, {time.Second, true}} {
			read(m, c.more)
			rate, steady := m.Rate()
			if math.Abs(rate.Reads-1000) > 2 || math.Abs(rate.ReadBytes-10_000) > 20 || steady != c.steady || m.Tracker.Total() != rate {
				t.Errorf("it has %+v, steady: %v; its store has %+v", rate, steady, m.Tracker.Total())
			}
		}
		if n := len(m.Samples()); n < mostSamples/2 || n > mostSamples {
			t.Errorf("it has %d samples", n)
		}
	})
}

func TestBurstIsNeverSteadyAndLeavesNothingBehind(t *testing.T) {
	runMeter(t, func(t *testing.T, m *Meter) {
		read(m, Window/3)
		for range windowTicks + 3 {
			if _, steady := m.Rate(); steady {
				t.Fatal("it is steady")
			}
			synctest.Sleep(tickEvery)
		}
		if m.active.Load() != nil || m.Tracker.tick(time.Now()) || m.Tracker.Total() != (wire.Load{}) {
			t.Error("it is still tracked")
		}
	})
}

func TestOnlyTheBusiestAreSampled(t *testing.T) {
	runMeter(t, func(t *testing.T, m *Meter) {
		busier := &Meter{Tracker: m.Tracker}
		busier.Applied(1_000_000, 0)
		if read(m, 3*time.Second); len(m.Samples()) > 0 {
			t.Errorf("it has %d samples", len(m.Samples()))
		}
	})
}

func TestWhereRequestsDivide(t *testing.T) {
	spread := func(i int) int { return i * 37 % 100 }
	hot := func(key, tenths int) func(int) int {
		return func(i int) int {
			if i%10 < tenths {
				return key
			}
			return 1 + spread(i/10)
		}
	}
	beforeSlash := func(key []byte) ([]byte, error) { return key[:strings.IndexByte(string(key), '/')], nil }
	for name, c := range map[string]struct {
		key   func(i int) int
		parts int
		want  string
	}{
		"evenly":                 {spread, 4, "[0025 0050 0075]"},
		"two hot keys":           {func(i int) int { return i % 2 }, 8, "[0001]"},
		"half for the first key": {hot(0, 5), 2, "[0001]"},
		"one hot record":         {hot(7, 9), 2, `its requests are nearly all for one key, "0007"`},
		"appends":                {func(i int) int { return i }, 2, "its requests append: they go to ever later keys"},
		"prepends":               {func(i int) int { return 1000 - i }, 2, "its requests go to ever earlier keys"},
		"appends to two logs":    {func(i int) int { return i%2*5000 + i }, 2, "[5001]"},
	} {
		var samples [][]byte
		for i := range 1000 {
			samples = append(samples, fmt.Appendf(nil, "%04d/%d", c.key(i), i))
		}
		keys := KeysOf(samples, rangedesc.Span{}, beforeSlash)
		got := keys.Obstacle()
		if keys.Divisible() {
			got = fmt.Sprintf("%s", keys.Cuts(c.parts))
		}
		if got != c.want {
			t.Errorf("%s: got %s, want %s", name, got, c.want)
		}
	}
}
