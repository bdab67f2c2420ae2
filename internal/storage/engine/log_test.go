package engine

import (
	"math"
	"slices"
	"strings"
	"testing"

	"go.etcd.io/raft/v3/raftpb"

	"github.com/rangekit/rangekit/internal/storage/keys"
	"github.com/rangekit/rangekit/internal/storage/raftlog"
	"github.com/rangekit/rangekit/internal/testing/disktest"
	"github.com/rangekit/rangekit/rangedesc"
	"github.com/rangekit/rangekit/replica/raftgroup"
)

// testLog is a log of range 1, which starts after entry 10.
type testLog struct {
	*Log
	t     *testing.T
	hard  raftgroup.HardState
	loads int
}

func (r *rig) newLog() *testLog {
	l := &testLog{t: r.t, hard: raftgroup.HardState{Replica: 1, Term: raftlog.Origin().Term}}
	l.Log = r.NewLog(raftlog.New(r.disk, 1, l.hard, raftlog.Origin()), LogEvents{Synced: func() {}, Loaded: func() { l.loads++ }})
	l.SaveStart(r.Batch())
	l.CoverPending()
	r.settle()
	return l
}

// coldLog returns a log whose entries are only in a table.
func (r *rig) coldLog(entries int) *testLog {
	l := r.newLog()
	l.append(entries, 1)
	l.Rest()
	r.settle()
	disktest.Check(r.t, r.engine.FlushMemTable())
	return l
}

func (l *testLog) append(n, size int) { l.put(l.Last()+1, n, size) }

func (l *testLog) put(from uint64, n, size int) {
	var entries []*raftpb.Entry
	for i := range uint64(n) {
		entries = append(entries, &raftpb.Entry{Index: new(from + i), Term: new(l.hard.Term), Data: make([]byte, size)})
	}
	l.Save(l.hard, entries)
}

// get returns what the log has at hand from lo on.
func (l *testLog) get(lo uint64) []*raftpb.Entry {
	l.t.Helper()
	entries, err := l.Entries(lo, l.Last()+1, math.MaxUint64)
	disktest.Check(l.t, err)
	return entries
}

func TestAppendWaitsForTheJournalAlone(t *testing.T) {
	run(t, func(t *testing.T, r *rig) {
		l := r.newLog()
		r.hold(pebbleSyncs)
		r.AfterSync(func() {})
		var last uint64
		l.append(2, 10)
		l.AfterSync(func() {
			logs, _, err := raftlog.Load(r.afterPowerCut(), []rangedesc.RangeID{1})
			disktest.Check(t, err)
			last = logs[0].Last()
		})
		r.settle()
		if last != 12 {
			t.Errorf("after a power cut the log ends at %d", last)
		}
	})
}

func TestReplacedEntriesWaitForPebbleAndCallsEndInOrder(t *testing.T) {
	run(t, func(t *testing.T, r *rig) {
		l := r.coldLog(2)
		release := r.hold(pebbleSyncs)
		var ended []string
		l.hard.Term++
		l.put(12, 1, 1)
		l.AfterSync(func() { ended = append(ended, "replace") })
		l.append(1, 1)
		l.AfterSync(func() { ended = append(ended, "append") })
		r.settle()
		if len(ended) > 0 {
			t.Fatalf("%v ended before Pebble's sync", ended)
		}
		release()
		r.settle()
		l.AfterSync(func() { ended = append(ended, "at once") })
		if !slices.Equal(ended, []string{"replace", "append", "at once"}) {
			t.Errorf("got %v", ended)
		}
	})
}

func TestSpilledEntriesAreLoadedAWindowAtATime(t *testing.T) {
	run(t, func(t *testing.T, r *rig) {
		l := r.newLog()
		l.append(12, windowBytes/4-100)
		l.Rest() // Its write is not even queued yet.
		for next := uint64(11); next <= l.Last(); next += 4 {
			if len(l.get(next)) > 0 {
				t.Fatalf("entry %d was still in memory", next)
			}
			r.settle()
			if got := l.get(next); len(got) != 4 || got[0].GetIndex() != next || len(l.windows) != 1 {
				t.Fatalf("from %d it has %d entries, in %d windows", next, len(got), len(l.windows))
			}
		}
		for range windowTicks + 1 {
			l.Tick()
		}
		if l.loads != 3 || len(l.windows) > 0 {
			t.Errorf("%d loads left %d windows", l.loads, len(l.windows))
		}
	})
}

func TestWindowsAreBounded(t *testing.T) {
	var ws windows
	for i := range uint64(2 * maxWindows) {
		ws.add([]*raftpb.Entry{{Index: new(10 * i)}})
	}
	if len(ws) != maxWindows || ws.find(0, 1) != nil || len(ws.find(70, 99)) != 1 {
		t.Errorf("got %v", ws)
	}
}

func TestReadOfEntriesThatHaveSinceChangedIsIgnored(t *testing.T) {
	for name, change := range map[string]func(*testLog){
		"truncated": func(l *testLog) { l.Truncate(11) },
		"replaced": func(l *testLog) {
			l.hard.Term++
			l.put(12, 2, 1)
			l.Rest()
		},
	} {
		for _, when := range []string{"before the read", "during it", "after it"} {
			t.Run(name+" "+when, func(t *testing.T) {
				run(t, func(t *testing.T, r *rig) {
					l := r.coldLog(3)
					release := r.hold(tableReads)
					l.get(11)
					if when == "after it" {
						release()
					}
					if when != "before the read" {
						r.settle()
					}
					change(l)
					r.settle()
					release()
					r.settle()
					l.get(12)
					r.settle()
					if got := l.get(12); len(got) != 2 || got[0].GetTerm() != l.hard.Term {
						t.Errorf("got %v, want two of term %d", got, l.hard.Term)
					}
				})
			})
		}
	}
}

func TestDamagedEntriesAreAnErrorOfTheirLogAlone(t *testing.T) {
	run(t, func(t *testing.T, r *rig) {
		l := r.coldLog(3)
		r.Batch().Drop(keys.Log.At(1, 13))
		l.get(11)
		r.settle()
		if _, err := l.Entries(11, 14, math.MaxUint64); err == nil || !strings.Contains(err.Error(), "entry 13") || r.disk.Err() != nil {
			t.Errorf("got %v, and the disk has %v", err, r.disk.Err())
		}
	})
}

func TestJournalGoesRoundWithoutLosingOrRevivingEntries(t *testing.T) {
	for _, closed := range []bool{false, true} {
		run(t, func(t *testing.T, r *rig) {
			l := r.newLog()
			l.append(1, 1)
			if closed {
				l.Close()
			}
			other := r.NewLog(raftlog.New(r.disk, 2, l.hard, raftlog.Origin()), l.events)
			for range 4 * raftlog.Segments {
				(&testLog{Log: other, hard: l.hard}).append(1, testSegmentBytes/2)
				r.settle()
			}
			if kept := disktest.Dump(t, r.afterPowerCut(), keys.Log.AllOf(1)); len(kept) == 0 != closed {
				t.Errorf("closed=%v, and Pebble has %d entries", closed, len(kept))
			}
		})
	}
}
