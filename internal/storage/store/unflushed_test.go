package store

import (
	"sync/atomic"
	"testing"

	"go.etcd.io/raft/v3/raftpb"

	"github.com/rangekit/rangekit/internal/storage/apply"
	"github.com/rangekit/rangekit/internal/testing/disktest"
	"github.com/rangekit/rangekit/internal/wire"
	"github.com/rangekit/rangekit/rangedesc"
)

// newUnflushed returns one that is stored up to index 10.
func newUnflushed(t *testing.T) *unflushed {
	u := &unflushed{storeBytes: new(0), shown: new(atomic.Pointer[apply.Range])}
	u.reset(10)
	u.data = apply.NewRange(disktest.New(t), new(apply.Memory), rangedesc.Descriptor{RangeID: 1}, false, wire.Applied{})
	return u
}

// applyNext applies an entry that sets so many keys to 1 MiB, or to one byte if that is zero.
func (u *unflushed) applyNext(t *testing.T, megabytes int) {
	t.Helper()
	entry := wire.Entry{Commands: []wire.Command{*setting("k", "v")}}
	for range megabytes {
		entry.Commands = append(entry.Commands, *setting("k", string(make([]byte, 1<<20))))
	}
	u.applyEntry(t, entry)
}

func (u *unflushed) applyEntry(t *testing.T, entry wire.Entry) {
	t.Helper()
	entries := []*raftpb.Entry{{Index: new(u.applied + 1), Data: wire.Encode(&entry)}}
	_, checksum, err := apply.New(machine{}).Run(u.data, entries, func(int) []apply.Result { return nil })
	disktest.Check(t, err)
	u.noteApplied(u.applied+1, checksum)
}

func TestWhenAFlushIsDue(t *testing.T) {
	for name, then := range map[string]func(*unflushed){
		"it has gone quiet": func(u *unflushed) {
			u.tick()
			u.tick()
		},
		"it is old": func(u *unflushed) {
			for range flushTicks {
				u.applyNext(t, 0)
				u.tick()
			}
		},
		"it is large":             func(u *unflushed) { u.applyNext(t, flushBytes>>20) },
		"the store has too much":  func(u *unflushed) { *u.storeBytes += storeFlushBytes },
		"a checksum is asked for": func(u *unflushed) { u.applyEntry(t, wire.Entry{Checksum: 1}) },
	} {
		u := newUnflushed(t)
		u.applyNext(t, 0)
		if u.due(false) || !u.due(true) {
			t.Fatal("one small write is due only if something waits for it")
		}
		then(u)
		if !u.due(false) {
			t.Errorf("no flush is due although %s", name)
		}
	}
}

func TestEntriesWaitForAChecksumOrForRoom(t *testing.T) {
	checked, large := newUnflushed(t), newUnflushed(t)
	checked.applyEntry(t, wire.Entry{Checksum: 1})
	large.applyNext(t, flushBytes>>20)
	early := large.blocksEntries()
	large.applyNext(t, flushBytes>>20)
	if !checked.blocksEntries() || early || !large.blocksEntries() {
		t.Errorf("got %v, %v and %v", checked.blocksEntries(), early, large.blocksEntries())
	}
}

func TestOnlyWrittenFlushesCountAsStoredOrVisible(t *testing.T) {
	u := newUnflushed(t)
	want := func(when string, stored, visible uint64) {
		t.Helper()
		if u.stored != stored || u.visible != visible || *u.storeBytes != u.bytes {
			t.Errorf("%s: got %+v and %d bytes, want stored=%d visible=%d", when, u, *u.storeBytes, stored, visible)
		}
	}
	u.applyEntry(t, wire.Entry{})
	want("an entry with no writes", 10, 11)
	u.applyNext(t, 0)
	first := u.start()
	u.applyNext(t, 0)
	want("during a flush", 10, 11)
	u.noteWritten(first)
	u.release()
	want("after it", 12, 12)
	u.noteWritten(u.start())
	u.release()
	want("after the next", 13, 13)
	if u.data != nil || u.bytes != 0 {
		t.Errorf("it keeps %d bytes", u.bytes)
	}
}
