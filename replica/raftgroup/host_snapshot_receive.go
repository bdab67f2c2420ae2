package raftgroup

import (
	"context"
	"io"
	"time"

	"github.com/cockroachdb/errors"

	"github.com/rangekit/rangekit/internal/errs"
	"github.com/rangekit/rangekit/replica/raftgroup/internal/record"
)

// stallTimeout is how long a snapshot's stream may be silent. The replica neither votes
// nor appends while it restores, so it must not wait long for a sender that has died.
const stallTimeout = 10 * time.Second

// ReceiveSnapshot takes the stream that another store's Host gave Transport.SendSnapshot,
// and returns nil once this store durably has all that the snapshot holds. It reads the
// stream only on the caller's goroutine, and perhaps not to its end. It waits while
// HostConfig.MaxSnapshots others are being restored.
//
// It gives up soon after the sender does, or after ten seconds of silence, but cannot return
// while a Read of the stream is blocked.
func (h *Host) ReceiveSnapshot(ctx context.Context, stream io.Reader) error {
	s, err := h.readHeader(stream)
	if err != nil {
		return errors.Wrap(err, "refusing a snapshot")
	}
	w, err := h.ensureWorker(s.Data.State.Desc.RangeID)
	if err != nil {
		return err
	}
	ctx, expire := context.WithTimeout(ctx, time.Duration(s.Timeout))
	defer expire()
	ctx, cancel := h.bound(ctx)
	defer cancel()
	return w.feedSnapshot(ctx, s, stream)
}

// feedSnapshot waits for the store to have room for a snapshot, and passes the rest of its
// stream to the worker. It runs on the caller's goroutine, and needs ctx to end when it returns.
func (w *worker) feedSnapshot(ctx context.Context, s *record.Snapshot, stream io.Reader) error {
	if w.host.restoring.Acquire(ctx, 1) != nil {
		return w.host.whyEnded(ctx)
	}
	// The end of ctx gives the room back, unless the worker has begun and taken it over. So it
	// is held while the storage restores, and not by snapshots left behind a stalled worker.
	release := func() { w.host.restoring.Release(1) }
	takeOver := context.AfterFunc(ctx, release)

	// The pipe lets the worker go free even while the transport's Read is blocked.
	data, feed := io.Pipe()
	context.AfterFunc(ctx, func() { feed.CloseWithError(ctx.Err()) })
	c, err := w.submit(ctx, 0, atOnce(func() error {
		defer data.CloseWithError(nil)
		if !takeOver() {
			return w.host.whyEnded(ctx)
		}
		defer release()
		return w.receiveSnapshot(s, &watchedReader{r: data})
	}))
	if err != nil {
		return err
	}
	feed.CloseWithError(copyFrames(feed, stream))
	_, err = w.wait(ctx, c)
	return err
}

func (h *Host) readHeader(stream io.Reader) (*record.Snapshot, error) {
	if stream == nil {
		return nil, errors.New("it has no stream")
	}
	frame, err := record.ReadFrame(stream)
	if err != nil {
		return nil, err
	}
	s := new(record.Snapshot)
	if err := record.Decode(frame, s); err != nil {
		return nil, err
	}
	if s.Data.State.Merging() {
		return nil, errors.New("its range is being merged, which needs a Driver")
	}
	return s, errs.Join(h.checkRecipient(s.To), snapshotOf(s).Validate())
}

func snapshotOf(s *record.Snapshot) *Snapshot {
	return &Snapshot{
		Range: s.Data.State.Desc.RangeID, From: s.From, To: s.To, Term: s.Term,
		Applied: checkpointOf(s.Data),
	}
}

// copyFrames writes the data in a stream's remaining frames to feed.
func copyFrames(feed *io.PipeWriter, stream io.Reader) error {
	for {
		stall := time.AfterFunc(stallTimeout, func() {
			feed.CloseWithError(errs.Errorf("the stream was silent for %v", stallTimeout))
		})
		frame, err := record.ReadFrame(stream)
		stall.Stop()
		if err != nil || len(frame) == 0 {
			return err
		}
		if _, err := feed.Write(frame); err != nil {
			return err
		}
	}
}

// watchedReader remembers a failure, so that the stream's can be told from the storage's.
type watchedReader struct {
	r   io.Reader
	err error // Never io.EOF.
}

func (r *watchedReader) Read(p []byte) (int, error) {
	n, err := r.r.Read(p)
	if err != nil && !errors.Is(err, io.EOF) {
		r.err = err
	}
	return n, err
}
