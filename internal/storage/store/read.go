package store

import (
	"context"

	"github.com/cockroachdb/errors"

	"github.com/rangekit/rangekit/internal/base"
	"github.com/rangekit/rangekit/internal/errs"
	"github.com/rangekit/rangekit/internal/storage/apply"
	"github.com/rangekit/rangekit/internal/storage/disk"
	"github.com/rangekit/rangekit/internal/storage/keys"
	"github.com/rangekit/rangekit/internal/storage/snap"
	"github.com/rangekit/rangekit/internal/wire"
	"github.com/rangekit/rangekit/rangedesc"
)

// maxConfirming is how many batches of reads may wait for the quorum at once.
// Further reads gather behind them.
const maxConfirming = 256

// readBatch is the reads that share one confirmation of the leadership.
type readBatch struct {
	probe uint64
	wave  *ticket
	at    uint64 // The index that the disk must have reached.
	done  chan struct{}
	err   error
}

// Barrier returns once the replica has applied all that was committed before the
// call, which a quorum confirms.
func (r *Range) Barrier(ctx context.Context) error { return r.StartBarrier()(ctx) }

// StartBarrier is Barrier in two halves, so that one goroutine can wait on many.
func (r *Range) StartBarrier() (wait func(context.Context) error) {
	r.mu.Lock()
	b, first := r.reads, r.reads == nil && !r.closed && !r.store.stalled()
	if first {
		b = &readBatch{done: make(chan struct{})}
		r.reads = b
	}
	r.mu.Unlock()
	if first {
		r.poke()
	}
	return func(ctx context.Context) error {
		if b == nil {
			return r.refusal()
		}
		select {
		case <-b.done:
			return b.err
		case <-ctx.Done():
			select {
			case <-b.done: // Among many barriers, it may have passed long ago.
				return b.err
			default:
			}
			return errs.Classify(base.ErrUnavailable, errors.Wrapf(ctx.Err(), "%v did not confirm its leader", r.id))
		}
	}
}

func (r *Range) takeReads() *readBatch {
	r.mu.Lock()
	defer r.mu.Unlock()
	b := r.reads
	r.reads = nil
	return b
}

func (r *Range) confirmReads() {
	if !r.group.Leading() {
		r.dropReads()
		return
	}
	if r.releaseReads(); r.hasReads() && len(r.confirming) < maxConfirming && r.store.readWave.admit(r) {
		b := r.takeReads()
		b.probe, b.at, b.wave = r.group.Probe(), r.group.Hard().Commit, r.store.readWave.join()
		r.confirming = append(r.confirming, b)
		r.releaseReads() // A lone voter needs no answer.
	}
}

func (r *Range) hasReads() bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.reads != nil
}

func (b *readBatch) finish(err error) {
	b.err = err
	close(b.done)
	b.wave.leave()
}

func (r *Range) releaseReads() {
	for len(r.confirming) > 0 && r.confirming[0].at <= r.visible && r.group.Confirmed(r.confirming[0].probe) {
		r.confirming[0].finish(nil)
		r.confirming = append(r.confirming[:0], r.confirming[1:]...)
	}
}

// dropReads sends every read elsewhere.
func (r *Range) dropReads() {
	if b := r.takeReads(); b != nil {
		r.confirming = append(r.confirming, b)
	}
	for _, b := range r.confirming {
		b.finish(r.refusal())
	}
	r.confirming = nil
}

// Read runs a query over span, linearizably. With clip, it stops at the range's
// end and returns what is left.
func (r *Range) Read(ctx context.Context, span rangedesc.Span, query []byte, clip bool) (value []byte, rest *rangedesc.Span, err error) {
	s := r.store
	s.load.requests.Add(1)
	if err := r.Barrier(ctx); err != nil {
		return nil, nil, err
	}
	if !s.tasks.Enter() {
		return nil, nil, s.stopped()
	}
	defer s.tasks.Leave()
	for {
		st := r.Status()
		if !st.Leading || st.FrozenBy != 0 || !st.Desc.Span.Contains(span.Start) {
			return nil, nil, st.NotLeader()
		}
		rest = nil
		if after, more := span.After(st.Desc.Span); more && !clip {
			return nil, nil, apply.SpansRanges(span, st.Desc)
		} else if more {
			rest = new(after.Clone())
		}
		view, err := apply.NewView(s.disk, span.Intersect(st.Desc.Span))
		if err != nil {
			return nil, nil, r.failRead(&apply.StorageError{Err: err})
		}
		// The status changes before any data is cleared. So if it has not, the
		// view holds the whole span.
		if r.Status() == st {
			defer view.Close()
			value, err = view.Query(s.cfg.Machine, query)
			return value, rest, r.failRead(err)
		}
		view.Close()
	}
}

// failRead halts the replica if err is its disk's, so that another can serve.
func (r *Range) failRead(err error) error {
	if _, ownDisk := errs.As[*apply.StorageError](err); !ownDisk {
		return err
	}
	r.store.post(func() { r.halt(err) })
	return errors.Newf("%w: %v", base.ErrStoreFailing, err)
}

// inspect runs read on the disk after a barrier, provided that the replica leads throughout.
func (r *Range) inspect(ctx context.Context, read func(*disk.Disk) error) error {
	if err := r.Barrier(ctx); err != nil {
		return err
	}
	before := r.Status()
	err := r.store.Use(read)
	if after := r.Status(); !before.Leading || !after.Leading || after.Term != before.Term {
		return after.NotLeader()
	}
	return r.failRead(err)
}

func storageError(err error) error {
	if err == nil {
		return nil
	}
	return &apply.StorageError{Err: err}
}

// History returns the range's latest transactions, oldest first.
func (r *Range) History(ctx context.Context) (records []wire.HistoryRecord, err error) {
	err = r.inspect(ctx, func(d *disk.Disk) error {
		source, err := snap.Open(d, r.Status().Desc)
		if err != nil {
			return err
		}
		defer source.Close()
		records = make([]wire.HistoryRecord, len(source.Image.History))
		for i, stored := range source.Image.History {
			err = errors.Join(err, records[i].Unmarshal(stored))
		}
		return storageError(err)
	})
	return records, err
}

// Record returns the cluster record, which range 1 holds.
func (r *Range) Record(ctx context.Context) (record wire.Record, err error) {
	err = r.inspect(ctx, func(d *disk.Disk) error {
		_, err := d.Record(keys.Record.Of(r.id), &record)
		return storageError(err)
	})
	return record, err
}

// Midpoint returns the key at which to split the range in half.
func (r *Range) Midpoint(ctx context.Context, record func(key []byte) ([]byte, error)) (key []byte, err error) {
	err = r.inspect(ctx, func(d *disk.Disk) error {
		key, err = apply.Midpoint(ctx, d, r.Status().Desc.Span, r.Bytes(), record)
		return err
	})
	return key, err
}
