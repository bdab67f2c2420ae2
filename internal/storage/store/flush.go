package store

import (
	"math/rand/v2"

	"github.com/rangekit/rangekit/internal/storage/apply"
)

// What a replica applies stays in memory until enough has gathered, or until
// something needs the disk to have it: a read, a transaction or a checksum. The
// log is kept until then, so a crash loses nothing.
const (
	flushBytes      = 32 << 20 // Of one replica, at most.
	storeFlushBytes = 64 << 20 // Of all the store's together.
	flushTicks      = 20       // The oldest that an unflushed entry gets.
)

// flushState is the loop's account of what a replica has not flushed.
type flushState struct {
	data     *apply.Range // Nil if there is nothing. A worker has it while applying is set.
	buffered int          // Its size when the loop last had it.
	stored   uint64       // The applied index on the disk.
	visible  uint64       // The index up to which the disk has every write.
	flushing bool         // A worker is writing a flush.
	written  *apply.Flush // One that has ended, and that data has yet to hear of.

	// early is how far short of flushBytes it flushes. It is random, or a range's
	// replicas would all be busy with that at the same moment.
	early int

	checksumDue uint64 // To be taken at the applied index, if not zero.
	age         int    // Ticks for which there has been something to flush.
	tickedAt    uint64 // The applied index at the last tick.
}

// flushed records that the disk is at the applied index, having got there by
// another way than a flush.
func (r *Range) flushed() {
	r.store.buffered -= r.buffered
	r.flushState = flushState{stored: r.applied.Last.Index, visible: r.applied.Last.Index, flushing: r.flushing}
	r.restartFlushClock()
}

func (r *Range) restartFlushClock() { r.age, r.early = 0, rand.IntN(flushBytes/2) }

func (r *Range) noteBuffered() {
	r.store.buffered += r.data.Buffered() - r.buffered
	if r.buffered = r.data.Buffered(); r.buffered == 0 {
		r.visible = r.applied.Last.Index
	}
	r.releaseReads()
}

func (r *Range) tickFlush() {
	if r.age++; r.data == nil {
		r.age = 0
	} else if r.tickedAt == r.applied.Last.Index {
		r.age = flushTicks // It has gone quiet.
	}
	r.tickedAt = r.applied.Last.Index
}

// mustWaitForFlush reports whether the next committed entry cannot be applied yet.
func (r *Range) mustWaitForFlush() bool {
	return r.checksumDue != 0 || r.buffered >= 2*flushBytes || isTxn(r.committed[0]) && (r.flushing || r.buffered > 0)
}

func (r *Range) wantsFlush() bool {
	needed := len(r.confirming) > 0 || len(r.committed) > 0 && isTxn(r.committed[0]) || r.store.buffered >= storeFlushBytes
	return r.checksumDue != 0 || r.age >= flushTicks || r.buffered >= flushBytes-r.early || r.buffered > 0 && needed
}

// advanceFlush ends a flush or starts one, and reports whether it did. No worker
// may be applying.
func (r *Range) advanceFlush() bool {
	switch {
	case r.written != nil:
		r.endFlush()
	case r.data == nil || r.flushing || !r.wantsFlush():
		return false
	default:
		f := r.data.StartFlush()
		r.restartFlushClock()
		write := func(*apply.Applier) error { return f.Write(r.store.ctx) }
		r.start(&job{busy: &r.flushing, long: r.store.disk.Large(r.buffered), work: write, then: func() {
			r.written, r.stored, r.visible = f, f.Applied.Last.Index, max(r.visible, f.Applied.Last.Index)
			r.setSize(f.Applied.Stats)
			r.releaseReads()
		}})
	}
	return true
}

func (r *Range) endFlush() {
	r.data.Flushed(r.written)
	r.applied, r.written = r.data.Applied, nil
	if r.noteBuffered(); r.stored < r.applied.Last.Index {
		return
	}
	if r.checksumDue != 0 {
		r.startChecksum(r.checksumDue, r.state.Desc)
	}
	r.flushed()
}
