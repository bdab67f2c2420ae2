package store

import (
	"math/rand/v2"
	"sync/atomic"

	"github.com/rangekit/rangekit/internal/storage/apply"
)

const (
	flushBytes      = 32 << 20 // Of one replica, at most.
	storeFlushBytes = 64 << 20 // Of all the store's together.
	flushTicks      = 20       // The oldest that an unflushed entry gets.
)

// unflushed is what a replica has applied and the disk lacks. It stays in memory until
// enough has gathered, or until a read of a span, a transaction or a checksum needs the disk
// to have it. The log is kept until then, so a crash loses nothing. The loop owns it.
type unflushed struct {
	data       *apply.Range                 // Nil if there is nothing. A worker has it while the member is applying.
	shown      *atomic.Pointer[apply.Range] // Where readers find data.
	bytes      int                          // Its size when the loop last had it.
	storeBytes *int                         // The sum of that over the store.

	applied uint64 // The index up to which data has every write.
	stored  uint64 // The applied index that the disk has, which a restart would find.
	visible uint64 // The index up to which the disk has every write. Entries may have none.

	written  *apply.Flush // One that has ended, and that data has yet to hear of.
	checksum uint64       // The name of one that is to be taken at applied, or zero.

	// limit is the size at which it flushes. It is random, or a range's replicas would
	// all be busy with that at the same moment.
	limit    int
	age      int    // Ticks for which there has been something to flush.
	tickedAt uint64 // applied, at the last tick.
}

// reset records that the disk has all up to index, and that there is nothing more.
func (u *unflushed) reset(index uint64) {
	*u.storeBytes -= u.bytes
	u.shown.Store(nil)
	*u = unflushed{storeBytes: u.storeBytes, shown: u.shown, applied: index, stored: index, visible: index}
	u.restartClock()
}

// begin starts to gather writes in data.
func (u *unflushed) begin(data *apply.Range) {
	u.data = data
	u.shown.Store(data)
}

func (u *unflushed) restartClock() {
	u.age = 0
	u.limit = flushBytes - rand.IntN(flushBytes/2)
}

// noteApplied records that data has been applied up to index.
func (u *unflushed) noteApplied(index, checksum uint64) {
	u.applied, u.checksum = index, checksum
	u.recount()
}

func (u *unflushed) recount() {
	*u.storeBytes += u.data.Buffered() - u.bytes
	u.bytes = u.data.Buffered()
	if u.bytes == 0 {
		u.visible = u.applied
	}
}

func (u *unflushed) tick() {
	switch {
	case u.data == nil:
		u.age = 0
	case u.tickedAt == u.applied:
		u.age = flushTicks // It has gone quiet.
	default:
		u.age++
	}
	u.tickedAt = u.applied
}

// blocksEntries reports whether no more entries may be applied until a flush has ended.
func (u *unflushed) blocksEntries() bool { return u.checksum != 0 || u.bytes >= 2*flushBytes }

// due reports whether a flush should start. awaited says that a read or a transaction waits.
func (u *unflushed) due(awaited bool) bool {
	if u.data == nil {
		return false
	}
	needed := awaited || *u.storeBytes >= storeFlushBytes
	return u.checksum != 0 || u.age >= flushTicks || u.bytes >= u.limit || u.bytes > 0 && needed
}

// start returns the flush of all that is applied.
func (u *unflushed) start() *apply.Flush {
	u.restartClock()
	return u.data.StartFlush()
}

// noteWritten records that the disk has f. A worker may have data meanwhile.
func (u *unflushed) noteWritten(f *apply.Flush) {
	u.written = f
	u.stored = f.Applied.Last.Index
	u.visible = max(u.visible, u.stored)
}

// release lets go of the writes of the flush that has ended. No worker may have data.
// It returns data, with its size brought up to date.
func (u *unflushed) release() *apply.Range {
	data := u.data
	data.Flushed(u.written)
	u.written = nil
	u.recount()
	if u.stored == u.applied {
		u.reset(u.applied)
	}
	return data
}
