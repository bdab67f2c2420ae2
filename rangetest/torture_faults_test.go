package rangetest_test

import (
	"math/rand/v2"
	"time"

	"github.com/rangekit/rangekit/rangedesc"
	"github.com/rangekit/rangekit/rangetest"
)

var steps = []string{"add", "fill", "swap", "hand-over", "leave", "remove", "split", "begin", "freeze", "await", "commit", "thaw", "clear"}

// fault breaks something, or mends everything.
func (x *torture) fault(random *rand.Rand) {
	c := x.c
	a, b := pick(random, c.Stores()), pick(random, c.Stores())
	switch random.IntN(20) {
	case 0:
		x.note("partition %v %v", a, b)
		c.Partition(a, b)
	case 1:
		x.note("isolate %v", a)
		c.Partition(a)
	case 2:
		x.note("cut %v to %v", a, b)
		c.Cut(a, b)
	case 3:
		w := rangetest.Weather{Jitter: time.Duration(random.IntN(200)) * time.Millisecond, Drop: random.Float64() / 4, Duplicate: random.Float64() / 2}
		x.note("weather %+v", w)
		c.SetWeather(w)
	case 4:
		x.note("crash %v", a)
		c.Crash(a)
	case 5:
		x.note("bounce %v", a)
		c.Crash(a)
		c.Start(a)
	case 6:
		n := 1 + random.IntN(12)
		x.note("crash %v at sync %d", a, n)
		c.CrashAtSync(a, n)
	case 7:
		x.note("stop %v", a)
		c.Stop(a)
	case 8:
		x.note("hold snapshots to %v, break those to %v", a, b)
		c.HoldSnapshots(a)
		c.BreakSnapshots(b)
	case 9:
		id := rangedesc.RangeID(0)
		x.note("starve one range on %v", a)
		c.DropMessages(func(m rangetest.Message) bool {
			if id == 0 && m.To == a {
				id = m.Range
			}
			return m.Range == id && m.To == a
		})
	case 10:
		x.diskFault(random, a)
	case 11, 12, 13:
		x.ambush(random, a)
	default:
		x.note("heal")
		c.Heal()
		for _, s := range c.Stores() {
			if x.failedDisk[s] {
				c.Crash(s)
			}
			c.Start(s)
		}
		clear(x.failedDisk)
	}
}

func (x *torture) diskFault(random *rand.Rand, s rangedesc.StoreID) {
	switch random.IntN(3) {
	case 0:
		x.note("stall the disk of %v", s)
		// Closing a node waits for its disk, so the stall ends by itself.
		time.AfterFunc(time.Duration(random.IntN(8000))*time.Millisecond, x.c.StallDisk(s).Release)
	case 1:
		x.note("fail writes on %v", s)
		x.failedDisk[s] = true
		x.c.FailWrites(s)
	default:
		x.note("fail reads on %v", s)
		x.failedDisk[s] = true
		x.c.FailReads(s)
	}
}

// ambush waits for an operation to reach a step, and strikes just as it goes on.
func (x *torture) ambush(random *rand.Rand, s rangedesc.StoreID) {
	step, delay, crash := pick(random, steps), time.Duration(random.IntN(600))*time.Microsecond, random.IntN(2) == 0
	gate := x.c.PauseAt(rangetest.Step{Name: step})
	select {
	case <-gate.Reached():
	case <-time.After(2 * time.Second):
		gate.Release()
		return
	}
	if random.IntN(3) > 0 {
		s = gate.Step().Store
	}
	gate.Release()
	time.Sleep(delay)
	x.note("ambush %v %v after %s, crash=%v", s, delay, step, crash)
	if crash {
		x.c.Crash(s)
	} else {
		x.c.Partition(s)
	}
}
