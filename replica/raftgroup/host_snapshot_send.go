package raftgroup

import (
	"context"
	"io"
	"time"

	"github.com/cockroachdb/errors"

	"github.com/rangekit/rangekit/internal/errs"
	"github.com/rangekit/rangekit/replica/raftgroup/internal/record"
)

// sendSnapshot is Env.SendSnapshot. It runs on the goroutine of whoever wants the snapshot sent.
func (w *worker) sendSnapshot(ctx context.Context, t *Transfer) (index uint64, err error) {
	ctx, cancel := w.host.bound(ctx)
	defer cancel()
	index, err = w.transfer(ctx, t)
	if err != nil && ctx.Err() != nil {
		return 0, w.host.whyEnded(ctx) // The recipient is not to blame if this Host closed.
	}
	return index, err
}

// transfer needs ctx to end when it returns, since that is what closes the stream.
func (w *worker) transfer(ctx context.Context, t *Transfer) (uint64, error) {
	// The wait comes first, so that it holds neither the log nor a snapshot of the storage.
	if err := w.host.sending.Acquire(ctx, 1); err != nil {
		return 0, err
	}
	defer w.host.sending.Release(1)
	header, err := t.Begin(ctx)
	if err != nil {
		return 0, err
	}
	deadline, _ := ctx.Deadline()
	s := &record.Snapshot{From: header.From, To: header.To, Term: header.Term, Timeout: int64(time.Until(deadline) + deadlineMargin)}
	stream, feed := io.Pipe()
	context.AfterFunc(ctx, func() { feed.CloseWithError(ctx.Err()) })
	if err := w.do(ctx, func() error { return w.openSnapshot(ctx, s, feed) }); err != nil {
		return 0, err
	}
	t.At(s.Data.Last.Index)
	if err := w.host.config.Transport.SendSnapshot(ctx, t.To.StoreID, stream); err != nil {
		return 0, errs.Handled(err) // The recipient's classes would be taken for this replica's.
	}
	return s.Data.Last.Index, nil
}

// openSnapshot completes s, and starts a goroutine that writes its stream to feed. It
// runs between two batches, so the data and its record agree.
func (w *worker) openSnapshot(ctx context.Context, s *record.Snapshot, feed *io.PipeWriter) error {
	if !w.runs(s.From) {
		return w.notLeader()
	}
	s.Data = *w.dataRecord(w.driver.Applied())
	data, err := w.host.config.Storage.Snapshot(ctx, s.Data.State.Desc)
	if err != nil {
		return errors.Wrap(err, "taking a snapshot")
	}
	if data == nil {
		return errors.New("taking a snapshot: the storage returned no stream and no error")
	}
	spawned := w.host.spawn(func() {
		feed.CloseWithError(record.WriteStream(feed, s, data))
		_ = data.Close() // It was only read.
	})
	if !spawned {
		_ = data.Close()
		return w.host.errClosed()
	}
	return nil
}
