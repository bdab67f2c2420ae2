package apply

import (
	"slices"

	"github.com/cockroachdb/pebble/v2"

	"github.com/rangekit/rangekit/internal/disk"
	"github.com/rangekit/rangekit/internal/keys"
)

// overlay holds a range's writes that are not yet on the disk, so that each
// command sees those before it and can be taken back alone.
//
// Writing only appends. The structures that reads need are built when a read
// asks for them, so blind writes pay for none. Whether the disk already has some
// first part of the writes makes no difference to a read, so a flush can run
// beside the commands.
type overlay struct {
	disk   *disk.Disk
	writes []write
	bytes  int    // The memory that they take.
	arena  []byte // Backs small keys and values.

	latest  map[string]int // Key to its last write, among the first indexed.
	indexed int
	view    *pebble.Batch // An indexed batch of the first viewed writes.
	viewed  int
	spans   int // How many writes delete a span.
}

type write struct {
	data []byte // The key and then the value. Of a span deletion, its bounds.
	cut  int32
	kind writeKind
}

func (w write) key() []byte   { return w.data[:w.cut:w.cut] }
func (w write) value() []byte { return w.data[w.cut:] }

type writeKind uint8

const (
	set writeKind = iota
	del
	delSpan
)

const (
	arenaBytes    = 256 << 10
	writeOverhead = 32
)

// alloc returns an empty buffer of capacity n.
func (o *overlay) alloc(n int) []byte {
	if n > arenaBytes/8 {
		return make([]byte, 0, n)
	}
	if len(o.arena)+n > cap(o.arena) {
		o.arena = make([]byte, 0, min(max(2*cap(o.arena), 2*n), arenaBytes))
	}
	at := len(o.arena)
	o.arena = o.arena[:at+n]
	return o.arena[at : at : at+n]
}

// add copies key and value.
func (o *overlay) add(kind writeKind, key, value []byte) {
	w := write{append(append(o.alloc(len(key)+len(value)), key...), value...), int32(len(key)), kind}
	if len(o.writes) == cap(o.writes) {
		o.writes = slices.Grow(o.writes, len(o.writes)) // Doubling, where append would creep.
	}
	o.writes = append(o.writes, w)
	o.count(w, 1)
}

func (o *overlay) count(w write, sign int) {
	if o.bytes += sign * (len(w.data) + writeOverhead); w.kind == delSpan {
		o.spans += sign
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
		o.latest[string(o.writes[o.indexed].key())] = o.indexed
	}
	if i, ok := o.latest[string(key)]; ok {
		return o.writes[i].value(), o.writes[i].kind == set, nil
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
		return b.Set(w.key(), w.value(), nil)
	case del:
		return b.Delete(w.key(), nil)
	default:
		return b.DeleteRange(w.key(), w.value(), nil)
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
		o.count(w, -1)
	}
	clear(o.writes[n:])
	if o.writes = o.writes[:n]; o.indexed > n || o.viewed > n {
		o.forgetReads()
	}
}

// drop forgets the first n writes, which are now on the disk.
func (o *overlay) drop(n int) {
	rest := o.writes[n:]
	o.forgetReads()
	if len(rest) == 0 {
		*o = overlay{disk: o.disk}
		return
	}
	for _, w := range o.writes[:n] {
		o.count(w, -1)
	}
	o.writes = append(make([]write, 0, len(o.writes)), rest...)
}

func (o *overlay) forgetReads() {
	if o.view != nil {
		_ = o.view.Close() // It fails only when closed twice.
	}
	o.latest, o.indexed, o.view, o.viewed = nil, 0, nil, 0
}

func (w write) isData() bool { return keys.Kind(w.data[0]) == keys.Data }
