package apply

import (
	"bytes"
	"cmp"
	"errors"
	"slices"

	"github.com/cockroachdb/pebble/v2"

	"github.com/rangekit/rangekit/internal/disk"
	"github.com/rangekit/rangekit/internal/keys"
)

// overlay holds the writes of a run of commands over the disk, so that each
// command sees those before it and can be taken back alone.
//
// Writing only appends. The structures that reads need are built when a read
// asks for them, so a run of blind writes pays for none.
type overlay struct {
	disk   *disk.Disk
	writes []write
	bytes  int    // Of their keys and values.
	arena  []byte // Backs small keys and values.

	latest  map[string]int // Key to its last write, among the first indexed.
	indexed int
	view    *pebble.Batch // An indexed batch of the first viewed writes.
	viewed  int
	spans   int // How many writes delete a span.
}

type write struct {
	key, value []byte // Of a span deletion, its bounds.
	kind       writeKind
	seq        int
}

type writeKind uint8

const (
	set writeKind = iota
	del
	delSpan
)

const arenaBytes = 256 << 10

// alloc returns an empty buffer of capacity n that lasts until reset.
func (o *overlay) alloc(n int) []byte {
	if n > arenaBytes/8 {
		return make([]byte, 0, n)
	}
	if len(o.arena)+n > cap(o.arena) {
		o.arena = make([]byte, 0, arenaBytes)
	}
	at := len(o.arena)
	o.arena = o.arena[:at+n]
	return o.arena[at : at : at+n]
}

// add takes key and value over.
func (o *overlay) add(kind writeKind, key, value []byte) {
	o.writes = append(o.writes, write{key, value, kind, len(o.writes)})
	o.bytes += len(key) + len(value)
	if kind == delSpan {
		o.spans++
	}
}

func (o *overlay) get(key []byte) (value []byte, found bool, err error) {
	if o.spans > 0 {
		r, err := o.reader()
		if err != nil {
			return nil, false, err
		}
		return disk.Get(r, key)
	}
	if o.latest == nil && len(o.writes) > 0 {
		o.latest = make(map[string]int, len(o.writes))
	}
	for ; o.indexed < len(o.writes); o.indexed++ {
		o.latest[string(o.writes[o.indexed].key)] = o.indexed
	}
	if i, ok := o.latest[string(key)]; ok {
		return o.writes[i].value, o.writes[i].kind == set, nil
	}
	return disk.Get(o.disk.DB, key)
}

// reader returns the disk as the writes so far leave it.
func (o *overlay) reader() (pebble.Reader, error) {
	if len(o.writes) == 0 {
		return o.disk.DB, nil
	}
	if o.view == nil {
		o.view = o.disk.NewIndexedBatch()
	}
	for ; o.viewed < len(o.writes); o.viewed++ {
		if err := o.writes[o.viewed].to(o.view); err != nil {
			return nil, err
		}
	}
	return o.view, nil
}

func (w write) to(b *pebble.Batch) error {
	switch w.kind {
	case set:
		return b.Set(w.key, w.value, nil)
	case del:
		return b.Delete(w.key, nil)
	default:
		return b.DeleteRange(w.key, w.value, nil)
	}
}

func (o *overlay) deleteAll(bounds keys.Bounds) error {
	r, err := o.reader()
	if err != nil {
		return err
	}
	found, few, err := disk.Few(r, bounds)
	if !few {
		o.add(delSpan, bounds.Start, bounds.End)
		return err
	}
	for _, key := range found {
		o.add(del, key, nil)
	}
	return err
}

// undo takes back every write after the first n.
func (o *overlay) undo(n int) {
	for _, w := range o.writes[n:] {
		o.bytes -= len(w.key) + len(w.value)
		if w.kind == delSpan {
			o.spans--
		}
	}
	clear(o.writes[n:])
	o.writes = o.writes[:n]
	if o.indexed > n {
		o.latest, o.indexed = nil, 0
	}
	if o.viewed > n {
		_ = o.view.Close() // It fails only when closed twice.
		o.view, o.viewed = nil, 0
	}
}

func (o *overlay) reset() {
	o.undo(0)
	o.arena = o.arena[:0]
	if cap(o.writes) > 1<<14 {
		o.writes = nil
	}
}

// flush adds the writes to b, and returns by how much they change the length of
// the state machine's keys and values. The overlay is then fit only for reset.
func (o *overlay) flush(b disk.Batch) (growth int64, err error) {
	if o.spans > 0 {
		return o.flushInOrder(b)
	}
	if len(o.writes) == 0 {
		return 0, nil
	}
	// In key order, one iterator finds the old values, and the memtable finds
	// each place from the one before.
	slices.SortFunc(o.writes, func(a, b write) int {
		if c := bytes.Compare(a.key, b.key); c != 0 {
			return c
		}
		return cmp.Compare(a.seq, b.seq)
	})
	old, err := disk.Iter(o.disk.DB, keys.Data.All())
	if err != nil {
		return 0, err
	}
	for i, w := range o.writes {
		if i+1 < len(o.writes) && bytes.Equal(w.key, o.writes[i+1].key) {
			continue
		}
		growth += w.size()
		if w.isData() && old.SeekPrefixGE(w.key) {
			value := old.LazyValue()
			growth -= Count(w.key, value.Len()).Bytes
		}
		if err = errors.Join(old.Error(), w.to(b.Batch)); err != nil {
			break
		}
	}
	return growth, errors.Join(err, old.Close())
}

// flushInOrder is flush for writes that cannot be sorted, as some delete spans.
func (o *overlay) flushInOrder(b disk.Batch) (growth int64, err error) {
	replay := o.disk.NewIndexedBatch()
	defer func() { err = errors.Join(err, replay.Close()) }()
	for _, w := range o.writes {
		if w.isData() {
			replaced := keys.Bounds{Start: w.key, End: w.value}
			if w.kind != delSpan {
				replaced.End = append(slices.Clip(w.key), 0)
			}
			err = disk.Scan(replay, replaced, func(key, value []byte) bool {
				growth -= Count(key, len(value)).Bytes
				return true
			})
		}
		if err = errors.Join(err, w.to(replay)); err != nil {
			return 0, err
		}
		growth += w.size()
	}
	return growth, b.Apply(replay, nil)
}

func (w write) isData() bool { return keys.Kind(w.key[0]) == keys.Data }

// size is what the write leaves of the state machine's keys and values.
func (w write) size() int64 {
	if w.kind != set {
		return 0
	}
	return Count(w.key, len(w.value)).Bytes
}
