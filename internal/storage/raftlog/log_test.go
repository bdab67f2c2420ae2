package raftlog

import (
	"bytes"
	"fmt"
	"math"
	"slices"
	"strings"
	"testing"

	"go.etcd.io/raft/v3"
	"go.etcd.io/raft/v3/raftpb"

	"github.com/rangekit/rangekit/internal/storage/disk"
	"github.com/rangekit/rangekit/internal/storage/keys"
	"github.com/rangekit/rangekit/internal/testing/disktest"
	"github.com/rangekit/rangekit/replica/raftgroup"
)

// twins is a Log, and Raft's own storage after the same calls.
type twins struct {
	*bench
	log   *Log
	model *raft.MemoryStorage
	hard  raftgroup.HardState
}

func newTwins(t *testing.T, seed uint64) *twins {
	x, origin := &twins{bench: newBench(t, seed), model: raft.NewMemoryStorage()}, Origin()
	x.log = x.create(7)
	x.hard = x.log.Hard()
	disktest.Check(t, x.model.ApplySnapshot(&raftpb.Snapshot{Metadata: &raftpb.SnapshotMetadata{Index: &origin.Index, Term: &origin.Term}}))
	return x
}

func (x *twins) append(first, n uint64) {
	entries := x.entries(first, n, x.hard.Term)
	x.log.Save(x, x.hard, entries)
	disktest.Check(x.t, x.model.Append(entries))
}

func (x *twins) step() {
	first, last := x.log.Truncated()+1, x.log.Last()
	switch n := x.random.IntN(40); {
	case n == 0:
		x.append(last+1, 2*fewEntries)
	case n < 14:
		x.append(last+1, x.between(1, 5))
	case n < 18:
		x.hard.Term++
		x.append(x.between(first, last+1), x.between(1, 5))
	case n < 30:
		x.syncJournal()
	case n < 32:
		x.spill(AllSegments)
		if stored := disktest.Dump(x.t, x.disk, keys.Log.All()); uint64(len(stored)) != last+1-first || x.log.Cached() != 0 {
			x.t.Fatalf("Pebble has %d entries of a log from %d to %d, and memory %d bytes", len(stored), first, last, x.log.Cached())
		}
	case n < 38 && first <= last:
		index := x.between(first, last)
		x.log.Truncate(x.batch, index)
		disktest.Check(x.t, x.model.Compact(index))
	default:
		x.syncJournal()
		x.syncDisk()
		x.crash()
		x.log = x.logs[0]
	}
}

func same(a, b []*raftpb.Entry) bool {
	return slices.EqualFunc(a, b, func(a, b *raftpb.Entry) bool {
		return a.GetIndex() == b.GetIndex() && a.GetTerm() == b.GetTerm() && a.GetType() == b.GetType() && bytes.Equal(a.GetData(), b.GetData())
	})
}

func costOf(entries []*raftpb.Entry) (sum uint64) {
	for _, e := range entries {
		sum += uint64(len(e.GetData()) + overhead)
	}
	return sum
}

// compare returns some entries as each twin gives them.
func (x *twins) compare() (got, want []*raftpb.Entry) {
	t := x.t
	first, _ := x.model.FirstIndex()
	last, _ := x.model.LastIndex()
	gotFirst, gotLast := x.log.Truncated()+1, x.log.Last()
	all, _ := x.model.Entries(first, last+1, math.MaxUint64)
	if gotFirst != first || gotLast != last || x.log.Hard() != x.hard || uint64(x.log.Bytes()) != costOf(all) {
		t.Fatalf("got %d to %d, %d bytes and %+v, want %d to %d, %d and %+v", gotFirst, gotLast, x.log.Bytes(), x.log.Hard(), first, last, costOf(all), x.hard)
	}
	for _, i := range []uint64{first - 1, x.between(first-1, last), last} {
		if want, err := x.model.Term(i); x.log.Term(i) != want || err != nil {
			t.Fatalf("the term of %d is %d, want %d, %v", i, x.log.Term(i), want, err)
		}
	}

	lo := x.between(first, last+1)
	hi, most := x.between(lo, last+1), []uint64{0, 300, math.MaxUint64}[x.random.IntN(3)]
	want = all[lo-first : hi-first]
	for n := 2; n <= len(want) && most != math.MaxUint64; n++ {
		if costOf(want[:n]) > most {
			want = want[:n-1]
		}
	}
	got, err := x.log.ReadEntries(lo, hi, most)
	if err != nil || !same(got, want) {
		t.Fatalf("entries %d to %d within %d bytes: got %v, %v, want %v", lo, hi, most, got, err, want)
	}
	if tail, ok := x.log.Tail(lo, lo+uint64(len(want))); ok {
		got = tail // This shares the log's memory.
	}
	return got, slices.Clone(want)
}

func TestLogAgreesWithMemoryStorage(t *testing.T) {
	for seed := range uint64(30) {
		t.Run(fmt.Sprint("seed=", seed), func(t *testing.T) {
			x := newTwins(t, seed)
			for range 200 {
				held, want := x.compare()
				if x.step(); !same(held, want) {
					t.Fatal("entries changed while Raft held them")
				}
			}
			x.log.Erase(x.batch)
			if x.syncDisk(); len(disktest.Dump(t, x.disk, keys.Log.All())) > 0 {
				t.Error("entries are left after Erase")
			}
		})
	}
}

func TestDamagedLogIsAnError(t *testing.T) {
	for name, damage := range map[string]func(disk.Batch){
		"gap":         func(b disk.Batch) { b.Drop(keys.Log.At(7, 12)) },
		"short entry": func(b disk.Batch) { b.Put(keys.Log.At(7, 12), []byte{0}) },
	} {
		t.Run(name, func(t *testing.T) {
			x := newTwins(t, 0)
			x.append(11, 3)
			x.spill(AllSegments)
			damage(x.batch)
			x.syncDisk()
			if _, _, err := Load(x.disk, x.ids()); err == nil || !strings.Contains(err.Error(), "entry 12") {
				t.Errorf("Load gave %v, want it to name entry 12", err)
			}
			if _, err := x.log.ReadEntries(11, 13, math.MaxUint64); err == nil || !strings.Contains(err.Error(), "entry 12") {
				t.Errorf("Entries gave %v", err)
			}
		})
	}
}
