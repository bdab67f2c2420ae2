package rangetest_test

import (
	"errors"
	"math/rand/v2"
	"time"

	"github.com/rangekit/rangekit"
	"github.com/rangekit/rangekit/rangedesc"
	"github.com/rangekit/rangekit/rangetest"
)

var steps = []string{"add", "fill", "swap", "hand-over", "leave", "remove", "split", "begin", "freeze", "await", "commit", "thaw", "clear"}

// fault breaks something, or mends everything.
func (x *torture) fault(random *rand.Rand) {
	c := x.c
	a, b := pick(random, c.Stores()), pick(random, c.Stores())
	switch random.IntN(29) {
	case 0:
		x.note("partition %v %v", a, b)
		x.partition(a, b)
	case 1:
		x.note("isolate %v", a)
		x.partition(a)
	case 2:
		x.note("cut %v to %v", a, b)
		x.cut(a, b)
	case 3:
		w := rangetest.Weather{Jitter: time.Duration(random.IntN(200)) * time.Millisecond, Drop: random.Float64() / 4, Duplicate: random.Float64() / 2}
		x.note("weather %+v", w)
		x.ills.weather = w
		c.SetWeather(w)
	case 4:
		x.note("crash %v", a)
		c.Crash(a)
	case 5:
		x.note("bounce %v", a)
		c.Crash(a)
		x.start(a)
	case 6:
		n := 1 + random.IntN(12)
		x.note("crash %v at sync %d", a, n)
		x.doomed = append(x.doomed, a)
		c.CrashAtSync(a, n)
	case 7:
		x.note("stop %v", a)
		x.stop(a)
	case 8:
		x.note("hold snapshots to %v, break those to %v", a, b)
		x.noteUnsound(a)
		x.noteUnsound(b)
		c.HoldSnapshots(a)
		c.BreakSnapshots(b)
	case 9:
		id := rangedesc.RangeID(0)
		x.note("starve one range on %v", a)
		x.noteUnsound(a)
		c.DropMessages(func(m rangetest.Message) bool {
			if id == 0 && m.To == a {
				id = m.Range
				x.noteStrike(id, leaderLapse+election)
			}
			return m.Range == id && m.To == a
		})
	case 10:
		x.diskFault(random, a)
	case 11, 12, 13:
		x.ambush(random, a)
	case 14, 15:
		x.machineFault(random, a)
	case 16, 17, 18:
		x.linkFault(random, a, b)
	case 19, 20:
		x.destroyData(random, a)
	default:
		x.heal()
	}
}

func (x *torture) forgetIlls() {
	x.ills = ills{unsound: map[rangedesc.StoreID]bool{}, cut: map[[2]rangedesc.StoreID]bool{}}
	x.clientCutOff = false
}

func (x *torture) heal() {
	x.note("heal")
	x.c.Heal()
	x.forgetIlls()
	for _, s := range x.c.Stores() {
		if x.failedDisk[s] {
			x.c.Crash(s)
		}
		x.start(s)
	}
	clear(x.failedDisk)
}

// start leaves a node down that has an old copy. That is refused, but only if a peer is there to say so.
func (x *torture) start(s rangedesc.StoreID) {
	if !x.restored || x.node(s) != x.node(x.victim) {
		x.c.Start(s)
	}
}

// stop crashes a node that is unsound, since closing it would wait for its machine.
func (x *torture) stop(s rangedesc.StoreID) {
	if x.ills.unsound[s] {
		x.c.Crash(s)
	} else {
		x.c.Stop(s)
	}
}

func (x *torture) machineFault(random *rand.Rand, s rangedesc.StoreID) {
	if random.IntN(2) == 0 {
		apply := time.Duration(1+random.IntN(100)) * time.Millisecond
		x.note("slow the machine on %v to %v", s, apply)
		x.c.SlowMachine(s, apply)
		return
	}
	span := rangedesc.Span{Start: []byte(tortureKey(random.IntN(tortureKeys)))}
	x.note("stall the machine on %v in %v", s, span)
	x.noteUnsound(s)
	x.c.StallApply(s, span)
}

func (x *torture) linkFault(random *rand.Rand, a, b rangedesc.StoreID) {
	switch random.IntN(4) {
	case 0:
		x.ills.weather = rangetest.Weather{Delay: time.Duration(random.IntN(75)) * time.Millisecond, Rate: 1 << (20 + random.IntN(4))}
		x.note("weather %+v", x.ills.weather)
		x.c.SetWeather(x.ills.weather)
	case 1:
		x.note("cut %v and %v apart", a, b)
		x.cut(a, b)
		x.cut(b, a)
	case 2:
		x.note("sever connections from %v to %v", a, b)
		x.c.SeverConnections(a, b, 0.5)
	default:
		if !x.clientCutOff {
			x.note("cut the client off from %v", a)
			x.clientCutOff = true
			x.c.CutClient(a)
		}
	}
}

// destroyData costs one store its data, once in a run, and only where every range can bear that.
func (x *torture) destroyData(random *rand.Rand, s rangedesc.StoreID) {
	if !x.redundant || x.victim != 0 {
		return
	}
	x.heal()
	x.victim = s
	if random.IntN(2) == 0 {
		x.restoreDisk(s)
		return
	}
	x.note("corrupt %v: %v", s, x.c.Corrupt(s))
}

// restoreDisk puts a store back as it was a moment ago. Its peers must not let it take part.
func (x *torture) restoreDisk(s rangedesc.StoreID) {
	x.note("copy the disk of %v", s)
	old := x.c.CopyDisks(s)
	time.Sleep(2 * time.Second)
	x.note("restore the disk of %v", s)
	x.c.RestoreDisk(s, old)
	x.restored = true
	x.noteUnsound(s)
	if err := x.c.TryStart(s); err != nil && !errors.Is(err, rangekit.ErrStaleStore) {
		x.t.Errorf("starting the old copy: %v", err)
	}
}

// replaceOldCopy does what an operator would, once nothing else uses the cluster.
func (x *torture) replaceOldCopy() {
	if x.restored {
		for _, s := range x.doomed { // Or one might crash during the join, and take the quorum with it.
			x.c.Crash(s)
		}
		x.heal()
		x.c.Wipe(x.victim)
	}
}

func (x *torture) diskFault(random *rand.Rand, s rangedesc.StoreID) {
	switch random.IntN(4) {
	case 3:
		x.note("stall the free space of %v", s)
		x.noteUnsound(s) // Only so that it is not closed.
		x.c.StallFreeSpace(s)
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
		x.partition(s)
	}
}
