package raftlog

import (
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"
	"testing"

	"github.com/cockroachdb/pebble/v2/vfs"
	"go.etcd.io/raft/v3/raftpb"

	"github.com/rangekit/rangekit/internal/storage/keys"
	"github.com/rangekit/rangekit/internal/testing/disktest"
	"github.com/rangekit/rangekit/rangedesc"
	"github.com/rangekit/rangekit/replica/raftgroup"
)

// version is a log as one Save left it.
type version struct {
	hard    raftgroup.HardState
	entries []*raftpb.Entry // All since the origin.
	// It is acknowledged once the journal and Pebble have each been synced so often.
	frames, syncs int
}

// promises has the versions of each log, from the last that was acknowledged.
type promises struct {
	*bench
	versions      [][]version
	frames, syncs int
}

func (p *promises) acknowledge() {
	for i, all := range p.versions {
		for len(all) > 1 && all[1].frames <= p.frames && all[1].syncs <= p.syncs {
			all = all[1:]
		}
		p.versions[i] = all
	}
}

func (p *promises) save(i int) {
	l, v := p.logs[i], p.versions[i][len(p.versions[i])-1]
	first := l.Last() + 1
	switch p.random.IntN(8) {
	case 0:
		v.hard.Term, v.hard.Vote = v.hard.Term+1, p.between(0, 1)
		first = p.between(max(v.hard.Commit, l.Truncated())+1, first)
	case 1:
		v.hard.Vote = 1
	}
	entries := p.entries(first, p.between(0, 3), v.hard.Term)
	if len(entries) > 0 {
		v.entries = slices.Concat(v.entries[:first-Origin().Index-1], entries)
	}
	v.hard.Commit = p.between(v.hard.Commit, Origin().Index+uint64(len(v.entries)))
	if l.Save(p, v.hard, entries) {
		v.syncs = p.syncs + 1
	} else {
		v.frames = p.frames + 1
	}
	p.versions[i] = append(p.versions[i], v)
}

// judge checks a log that was loaded after a crash. It must have all of a version
// that is no older than the one acknowledged, and commit nothing that it lacks.
func (p *promises) judge(i int) {
	l, acked, newest := p.logs[i], p.versions[i][0], p.versions[i][len(p.versions[i])-1]
	got, err := l.ReadEntries(l.Truncated()+1, l.Last()+1, math.MaxUint64)
	disktest.Check(p.t, err)
	hard, skip := l.Hard(), l.Truncated()-Origin().Index
	at := slices.IndexFunc(p.versions[i], func(v version) bool { return same(got, v.entries[skip:]) })
	switch commit := max(hard.Commit, l.Truncated()); {
	case at < 0:
		p.t.Fatalf("%v has entries %d to %d, which is no version since the acknowledged one", l.id, l.Truncated()+1, l.Last())
	case hard.Term < acked.hard.Term || hard.Term == acked.hard.Term && hard.Vote < acked.hard.Vote || commit < acked.hard.Commit:
		p.t.Fatalf("%v has %+v, and had acknowledged %+v", l.id, hard, acked.hard)
	case commit > l.Last() || !same(got[:commit-l.Truncated()], newest.entries[skip:commit-Origin().Index]):
		p.t.Fatalf("%v commits %d, but its entries up to %d are not the committed ones", l.id, commit, l.Last())
	case len(got) > 0 && got[len(got)-1].GetTerm() > hard.Term:
		p.t.Fatalf("%v has an entry from after its term", l.id)
	}
	p.versions[i] = []version{{hard: hard, entries: p.versions[i][at].entries}}
}

func (p *promises) step() {
	i := min(p.random.IntN(12), p.random.IntN(12)) / 4 // The last log is seldom written.
	switch n := p.random.IntN(100); {
	case n < 40:
		p.save(i)
	case n < 78:
		p.syncJournal()
		p.frames++
	case n < 82:
		p.syncDisk()
		p.syncs++
	case n < 84:
		p.logs[i].Spill(p.batch, AllSegments)
	case n < 90:
		p.journal.SaveEnd(p.Batch)
		p.write(false)
	case n < 99:
		if l, applied := p.logs[i], p.versions[i][0].hard.Commit; applied > l.Truncated() {
			l.Truncate(p.batch, p.between(l.Truncated()+1, applied))
		}
	default:
		if p.journal.Pending() > 0 && p.random.IntN(2) == 0 {
			p.tear(p.seal())
		}
		p.crash()
		for i := range p.logs {
			p.judge(i)
		}
	}
	p.acknowledge()
}

// unsynced is a file whose syncs never end.
type unsynced struct{ vfs.File }

func (unsynced) SyncData() error { return nil }

// tear starts to write a frame. Pebble's sync may overtake it.
func (p *promises) tear(f Frame) {
	file := p.journal.files[f.at.segment%Segments]
	file.File = unsynced{file.File}
	disktest.Check(p.t, f.Write())
	p.write(p.random.IntN(2) == 0)
}

func TestPowerCutKeepsWhatWasAcknowledged(t *testing.T) {
	for seed := range uint64(40) {
		t.Run(fmt.Sprint("seed=", seed), func(t *testing.T) {
			p := &promises{bench: newBench(t, seed)}
			for id := range rangedesc.RangeID(3) {
				hard := p.create(id + 1).Hard()
				hard.Commit = Origin().Index
				p.versions = append(p.versions, []version{{hard: hard}})
			}
			for range 1500 {
				p.step()
			}
		})
	}
}

// appendFrames writes n frames of one page, each with one entry.
func (b *bench) appendFrames(l *Log, n int) {
	for range n {
		l.Save(b, l.Hard(), []*raftpb.Entry{newEntry(l.Last()+1, l.Hard().Term, raftpb.EntryNormal, []byte("data"))})
		b.syncJournal()
	}
}

func TestTruncatedEntriesNeverReachPebble(t *testing.T) {
	b := newBench(t, 0)
	busy, slow := b.create(1), b.create(2)
	b.appendFrames(slow, 1)
	for range 5 * Segments {
		b.appendFrames(busy, 3)
		busy.Truncate(b.batch, busy.Last()-1)
		if stored := disktest.Dump(t, b.disk, keys.Log.AllOf(1)); len(stored) > 0 {
			t.Fatalf("Pebble has %d of the busy log's entries", len(stored))
		}
	}
	if stored := disktest.Dump(t, b.disk, keys.Log.AllOf(2)); len(stored) != 1 || slow.Cached() != 0 {
		t.Errorf("the slow log has %d entries in Pebble, and %d bytes in memory", len(stored), slow.Cached())
	}
}

func TestReplayDoesNotTakeBackALaterVote(t *testing.T) {
	b := newBench(t, 0)
	l := b.create(1)
	b.appendFrames(l, 1)
	voted := raftgroup.HardState{Replica: 1, Term: l.Hard().Term + 1, Vote: 2}
	l.Save(b, voted, b.entries(l.Last()+1, 1, voted.Term))
	b.spill(AllSegments) // It overtakes the journal.
	b.syncDisk()
	if b.crash(); b.logs[0].Hard() != voted {
		t.Errorf("got %+v with an entry of term %d", b.logs[0].Hard(), voted.Term)
	}
}

func TestGapBetweenPebbleAndTheJournalIsRefused(t *testing.T) {
	b := newBench(t, 0)
	l := b.create(1)
	b.appendFrames(l, 3*Segments+1)
	b.batch.Drop(keys.Log.At(1, l.spilled))
	b.syncDisk()
	b.cutPower()
	if err, want := b.open(), fmt.Sprint("entry ", l.spilled, " of r1"); err == nil || !strings.Contains(err.Error(), want) {
		t.Errorf("got %v, want it to name %s", err, want)
	}
}

func TestDamagedJournalIsRefused(t *testing.T) {
	const frames = 9 // Three to a segment.
	flip := func(segment uint64, offset int64) func(*bench) error {
		return func(b *bench) error {
			f, err := b.files.OpenReadWrite(segmentPath(b.disk, segment), vfs.WriteCategoryUnspecified)
			disktest.Check(t, err)
			var one [1]byte
			_, read := f.ReadAt(one[:], offset)
			_, written := f.WriteAt([]byte{^one[0]}, offset)
			return errors.Join(read, written, f.Close())
		}
	}
	for name, c := range map[string]struct {
		damage  func(*bench) error
		refusal string
	}{
		"a stamp":                {flip(1, 0), "damaged at byte 0 of store/journal/1.log"},
		"a length":               {flip(1, pageBytes+8), "damaged at byte 4096 of store/journal/1.log"},
		"a segment's last frame": {flip(2, 2*pageBytes+20), "damaged at byte 8192 of store/journal/2.log"},
		"a lost file":            {func(b *bench) error { return b.files.Remove(segmentPath(b.disk, 3)) }, "journal/3.log"},
		"a file emptied": {func(b *bench) error {
			f, err := b.files.Create(segmentPath(b.disk, 3), vfs.WriteCategoryUnspecified)
			return errors.Join(err, f.Close())
		}, "damaged at byte 0 of store/journal/3.log"},
		"the last frame that the head knows of": {flip(3, 20), "damaged at byte 0 of store/journal/3.log"},
		"a later one, with one after it":        {flip(3, pageBytes+20), "damaged at byte 4096 of store/journal/3.log"},
		"the very last frame":                   {flip(3, 2*pageBytes+20), ""}, // It cannot be told from a torn one.
	} {
		t.Run(name, func(t *testing.T) {
			b := newBench(t, 0)
			b.appendFrames(b.create(1), frames-2)
			b.journal.SaveEnd(b.Batch)
			b.syncDisk()
			b.appendFrames(b.logs[0], 2)
			b.cutPower()
			disktest.Check(t, c.damage(b))
			if err := b.open(); c.refusal != "" && (err == nil || !strings.Contains(err.Error(), c.refusal)) {
				t.Errorf("got %v, want %q", err, c.refusal)
			} else if c.refusal == "" && (err != nil || b.logs[0].Last() != Origin().Index+frames-1) {
				t.Errorf("got %v, want all but the last entry", err)
			}
		})
	}
}
