package apply

import (
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"go.etcd.io/raft/v3/raftpb"

	"github.com/rangekit/rangekit/internal/base"
	"github.com/rangekit/rangekit/internal/storage/disk"
	"github.com/rangekit/rangekit/internal/storage/engine"
	"github.com/rangekit/rangekit/internal/storage/keys"
	"github.com/rangekit/rangekit/internal/testing/disktest"
	"github.com/rangekit/rangekit/internal/wire"
	"github.com/rangekit/rangekit/rangedesc"
)

// machine runs one function for every command, and for every query.
type machine struct {
	apply func(rw base.ReadWriter, cmd []byte) ([]byte, error)
	query func(r base.Reader) ([]byte, error)
}

func (m *machine) Apply(rw base.ReadWriter, cmd []byte) ([]byte, error) { return m.apply(rw, cmd) }
func (m *machine) Query(r base.Reader, _ []byte) ([]byte, error)        { return m.query(r) }

// bench is an applier with one range of the whole key space.
type bench struct {
	*machine
	Range
	t       *testing.T
	disk    *disk.Disk
	engine  *engine.Engine
	applier *Applier
	// meanwhile, if set, is called wherever a run may meet a reader.
	meanwhile func()
}

func newBench(t *testing.T, d *disk.Disk) *bench {
	m, e := new(machine), engine.New(d)
	t.Cleanup(e.Close)
	return &bench{machine: m, Range: *NewRange(d, new(Memory), rangedesc.Descriptor{RangeID: 1}, false, wire.Applied{}), t: t, disk: d, engine: e, applier: New(m)}
}

// run applies entries and flushes them, and returns every command's result. The
// first entry's flush is under way while the others apply, and is written before
// or after them in turn. After an error, the range is as a restart would find it.
func (b *bench) run(entries ...wire.Entry) ([]Result, error) {
	var log []*raftpb.Entry
	var results [][]Result
	for i, e := range entries {
		log = append(log, &raftpb.Entry{Index: new(b.Applied.Last.Index + 1 + uint64(i)), Term: new(uint64(1)), Data: wire.Encode(&e)})
		results = append(results, make([]Result, len(e.Commands)))
	}
	stored, early := b.Applied, b.Applied.Last.Index%2 == 0
	var first *Flush
	for done, end := 0, 1; done < len(log); end = len(log) {
		n, _, err := b.applier.Run(&b.Range, log[done:end], func(i int) []Result { return results[done+i] })
		if err != nil {
			b.Range = *NewRange(b.disk, new(Memory), b.Desc, b.Frozen, stored)
			return nil, err
		}
		if done += n; first == nil {
			if first = b.StartFlush(); early {
				disktest.Check(b.t, first.Write(b.t.Context(), b.engine))
				stored = first.Applied
			}
		}
		b.letRead()
	}
	if !early {
		disktest.Check(b.t, first.Write(b.t.Context(), b.engine))
	}
	b.Flushed(first)
	b.letRead()
	rest := b.StartFlush()
	b.letRead()
	disktest.Check(b.t, rest.Write(b.t.Context(), b.engine))
	b.Flushed(rest)
	return slices.Concat(results...), nil
}

func (b *bench) letRead() {
	if b.meanwhile != nil {
		b.meanwhile()
	}
}

func (b *bench) mustRun(entries ...wire.Entry) []Result {
	b.t.Helper()
	results, err := b.run(entries...)
	disktest.Check(b.t, err)
	return results
}

// stats counts what is on the disk in span.
func (b *bench) stats(span rangedesc.Span) (s wire.Stats) {
	for key, value := range disktest.Dump(b.t, b.disk, keys.DataIn(span)) {
		s.Bytes += int64(len(key) - 1 + len(value))
	}
	for key, value := range disktest.Dump(b.t, b.disk, keys.ReceiptsIn(span)) {
		s.ReceiptBytes += int64(len(key) + len(value))
	}
	return s
}

func commands(all ...wire.Command) wire.Entry { return wire.Entry{Commands: all} }

// model makes random calls, and checks each against a map.
type model struct {
	t      *testing.T
	random *rand.Rand
	data   map[string]string
	// Of the commands that ended, how many had a span deletion in the overlay.
	withSpans int
}

func (m *model) key() []byte {
	return []byte([]string{"", "\x00", "a", "a\x00", "b", "b0500", "b1099", "c", "d", "\xff"}[m.random.IntN(10)])
}

func (m *model) span() rangedesc.Span { return rangedesc.Span{Start: m.key(), End: m.key()} }

func (m *model) set(rw base.ReadWriter, key []byte, size int) {
	value := []byte(strings.Repeat(string(rune('a'+m.random.IntN(26))), size))
	m.data[string(key)] = string(value)
	disktest.Check(m.t, rw.Set(key, value))
	clear(key) // Set must have copied both.
	clear(value)
}

func (m *model) get(r base.Reader) {
	key := m.key()
	want, has := m.data[string(key)]
	if got, found, err := r.Get(key); string(got) != want || found != has || err != nil {
		m.t.Errorf("Get(%q) = %.9q, %v, %v, want %.9q, %v", key, got, found, err, want, has)
	}
}

// scan also calls meanwhile, whose writes it must not see.
func (m *model) scan(r base.Reader, meanwhile func()) {
	span, limit, before := m.span(), 1+m.random.IntN(2)*5000+m.random.IntN(4), maps.Clone(m.data)
	want := slices.DeleteFunc(slices.Sorted(maps.Keys(before)), func(key string) bool { return !span.Contains([]byte(key)) })
	var got []string
	err := r.Scan(span, func(key, value []byte) bool {
		if got = append(got, string(key)); len(got) < 3 {
			meanwhile()
		}
		if string(value) != before[string(key)] {
			m.t.Errorf("Scan gave %q = %.9q, want %.9q", key, value, before[string(key)])
		}
		return len(got) < limit
	})
	if want = want[:min(len(want), limit)]; err != nil || !slices.Equal(got, want) {
		m.t.Errorf("Scan(%v) gave %d keys and %v, want %d", span, len(got), err, len(want))
	}
}

func (m *model) call(rw base.ReadWriter) {
	switch n := m.random.IntN(100); {
	case n < 2: // Too many keys to delete one by one.
		for i := range 1100 {
			m.set(rw, fmt.Appendf(nil, "b%04d", i), 1)
		}
	case n < 4: // Too large for the arena.
		m.set(rw, m.key(), chunkBytes/2)
	case n < 40:
		m.set(rw, m.key(), m.random.IntN(8))
	case n < 50:
		key := m.key()
		delete(m.data, string(key))
		disktest.Check(m.t, rw.Delete(key))
	case n < 62:
		span := m.span()
		maps.DeleteFunc(m.data, func(key, _ string) bool { return span.Contains([]byte(key)) })
		disktest.Check(m.t, rw.DeleteSpan(span))
	case n < 90:
		m.get(rw)
	default:
		m.scan(rw, func() { m.call(rw) })
	}
}

func (m *model) apply(rw base.ReadWriter, _ []byte) ([]byte, error) {
	before := maps.Clone(m.data)
	for range m.random.IntN(6) {
		m.call(rw)
	}
	m.withSpans += min(rw.(*writer).overlay.lists[fresh].spans, 1)
	if m.random.IntN(4) == 0 {
		m.data = before
		return nil, errors.New("taken back")
	}
	return nil, nil
}

func (m *model) query(r base.Reader) ([]byte, error) {
	m.get(r)
	m.scan(r, func() { m.get(r) })
	return nil, nil
}

func (m *model) entries() []wire.Entry {
	entries := make([]wire.Entry, 1+m.random.IntN(3))
	for i := range entries {
		for range m.random.IntN(4) {
			var cmd wire.Command
			if m.random.IntN(2) == 0 { // Some IDs come twice.
				cmd.ID = fmt.Append(nil, m.random.IntN(200))
			}
			entries[i].Commands = append(entries[i].Commands, cmd)
		}
	}
	return entries
}

func TestOverlayAgreesWithAMap(t *testing.T) {
	withSpans := 0
	for seed := range uint64(20) {
		t.Run(fmt.Sprint("seed=", seed), func(t *testing.T) {
			b, m := newBench(t, disktest.New(t)), &model{t: t, random: rand.New(rand.NewPCG(seed, 0)), data: map[string]string{}}
			b.apply, b.query = m.apply, m.query
			for run := 0; run < 40 && !t.Failed(); run++ {
				b.mustRun(m.entries()...)
				want := map[string]string{}
				for key, value := range m.data {
					want[string(keys.AppendData(nil, []byte(key)))] = value
				}
				if got := disktest.Dump(t, b.disk, keys.Data.All()); !maps.Equal(got, want) {
					t.Fatalf("after run %d the disk's %d keys differ from the model's %d", run, len(got), len(want))
				}
				var stored wire.Applied
				_, err := b.disk.Record(keys.Applied.Of(1), &stored)
				if want := b.stats(rangedesc.Span{}); err != nil || b.Applied.Stats.Replicated() != want || stored.Stats.Replicated() != want || stored.Last != b.Applied.Last {
					t.Fatalf("after run %d it has %+v and stored %+v (%v), but the disk holds %+v", run, b.Applied, stored, err, want)
				}
				if disktest.Check(t, b.ask(rangedesc.Span{})); run%16 == 15 {
					disktest.Check(t, b.engine.FlushMemTable())
				}
			}
			withSpans += m.withSpans
		})
	}
	t.Logf("%d commands ran over a large span deletion", withSpans)
}

func TestReadOfOneKeySeesUnflushedWrites(t *testing.T) {
	for seed := range uint64(10) {
		b, m := newBench(t, disktest.New(t)), &model{t: t, random: rand.New(rand.NewPCG(seed, 0)), data: map[string]string{}}
		read := func(want map[string]string) {
			key := m.key()
			b.query = func(r base.Reader) ([]byte, error) {
				got, found, err := r.Get(key)
				scanned := map[string]string{}
				err = errors.Join(err, r.Scan(r.Span(), func(key, value []byte) bool {
					scanned[string(key)] = string(value)
					return true
				}))
				value, has := want[string(key)]
				if string(got) != value || found != has || scanned[string(key)] != value || len(scanned) > 0 != has {
					t.Errorf("seed %d: %q gave %.9q, %v and %.9q, want %.9q, %v", seed, key, got, found, scanned, value, has)
				}
				return nil, err
			}
			disktest.Check(t, b.ask(rangedesc.Point(key)))
		}
		var applied map[string]string
		b.apply = func(rw base.ReadWriter, cmd []byte) ([]byte, error) {
			defer read(applied) // It must see nothing of a run that is under way.
			return m.apply(rw, cmd)
		}
		b.meanwhile = func() {
			applied = maps.Clone(m.data)
			read(applied)
		}
		for range 30 {
			b.mustRun(m.entries()...)
		}
	}
}

func (b *bench) ask(span rangedesc.Span) error {
	view, err := NewView(b.disk, &b.Range, span)
	disktest.Check(b.t, err)
	defer view.Close()
	_, err = view.Query(b.machine, nil)
	return err
}
