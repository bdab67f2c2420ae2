package apply

import (
	"github.com/cockroachdb/pebble/v2"

	"github.com/rangekit/rangekit/internal/storage/disk"
	"github.com/rangekit/rangekit/internal/storage/keys"
)

// overlay holds a range's writes that are not yet on the disk, so that each
// command sees those before it and can be taken back alone.
//
// Writing only appends. The structures that reads need are built when a read
// asks for them, so blind writes pay for none. Whether the disk already has the
// writes that are being flushed makes no difference to a read, so a flush can run
// beside the commands.
type overlay struct {
	disk   *disk.Disk
	memory *Memory
	pending

	// view is an indexed batch of the writes before viewed, or nil. The overlay owns it,
	// and forgetView closes it.
	view   *pebble.Batch
	viewed cursor
}

// cursor is a place in each of an overlay's lists.
type cursor [2]place

// add copies key and value.
func (o *overlay) add(kind writeKind, key, value []byte) {
	o.lists[fresh].add(o.memory, kind, key, value)
}

// advance visits the writes after c, and moves it to their end.
func (o *overlay) advance(c *cursor, visit func(write) error) error {
	for i := range o.lists {
		for _, w := range o.lists[i].from(c[i]) {
			if err := visit(w); err != nil {
				return err
			}
		}
		c[i] = o.lists[i].end()
	}
	return nil
}

// get returns a copy of key's value.
func (o *overlay) get(key []byte) (value []byte, found bool, err error) {
	value, found, known := o.lookUp(key)
	if !known {
		return disk.Get(o.disk.Reader(), key)
	}
	return value, found, nil
}

// reader returns the disk as the writes so far leave it.
func (o *overlay) reader() (pebble.Reader, error) {
	if o.bytes() == 0 {
		return o.disk.Reader(), nil
	}
	if o.view == nil {
		o.view = o.disk.Overlay()
	}
	return o.view, o.advance(&o.viewed, func(w write) error { return w.to(o.view) })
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

// undo takes back every write made since before was copied from the fresh list.
func (o *overlay) undo(before writeList) {
	if o.indexes[fresh].end.after(before.end()) {
		o.indexes[fresh] = index{}
	}
	if o.viewed[fresh].after(before.end()) {
		o.forgetView()
	}
	clear(o.lists[fresh].chunks[len(before.chunks):])
	o.lists[fresh] = before
}

// startFlush returns the writes so far, which stay as they are until endFlush.
func (o *overlay) startFlush() writeList {
	o.pending.startFlush()
	o.viewed = cursor{flushing: o.viewed[fresh]}
	return o.lists[flushing]
}

// endFlush forgets the writes that are now on the disk.
func (o *overlay) endFlush() {
	o.forgetView()
	o.memory.put(o.lists[flushing].chunks)
	o.pending.endFlush()
}

func (o *overlay) forgetView() {
	if o.view != nil {
		_ = o.view.Close() // It fails only when closed twice.
	}
	o.view = nil
	o.viewed = cursor{}
}
