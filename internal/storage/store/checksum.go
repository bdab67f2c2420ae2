package store

import (
	"context"
	"slices"

	"github.com/cockroachdb/errors"

	"github.com/rangekit/rangekit/internal/base"
	"github.com/rangekit/rangekit/internal/storage/snap"
	"github.com/rangekit/rangekit/internal/wire"
	"github.com/rangekit/rangekit/rangedesc"
)

// checksumsKept bounds the checks of one replica that are under way or uncollected.
const checksumsKept = 4

// checksum is one replica's part in a consistency check. Whichever comes first,
// the entry or the caller who collects it, creates it.
type checksum struct {
	name    uint64
	started bool
	dropped context.Context
	drop    context.CancelFunc

	done chan struct{}
	desc rangedesc.Descriptor
	sum  []byte
	err  error
}

// checksum returns the check with this name. The caller holds mu.
func (r *Range) checksum(name uint64) *checksum {
	if i := slices.IndexFunc(r.checksums, func(c *checksum) bool { return c.name == name }); i >= 0 {
		return r.checksums[i]
	}
	if len(r.checksums) == checksumsKept {
		r.checksums[0].drop()
		r.checksums = slices.Delete(r.checksums, 0, 1)
	}
	c := &checksum{name: name, done: make(chan struct{})}
	c.dropped, c.drop = context.WithCancel(context.Background())
	r.checksums = append(r.checksums, c)
	return c
}

// Check has every replica take a checksum, under this name, at one log index.
func (r *Range) Check(ctx context.Context, name uint64) error {
	b := &writeBatch{data: wire.Encode(&wire.Entry{Checksum: name}), done: make(chan struct{})}
	if err := r.lead(ctx, func() error {
		r.propose(b)
		r.group.Announce()
		return nil
	}); err != nil {
		return err
	}
	return b.wait(ctx, r)
}

// startChecksum takes a view of the replica, which the disk now has as of
// the entry, and hashes it in the background.
func (r *Range) startChecksum(name uint64, desc rangedesc.Descriptor) {
	s := r.store
	r.mu.Lock()
	c := r.checksum(name)
	repeat := c.started
	c.started = true
	r.mu.Unlock()
	if repeat || !s.tasks.Enter() {
		return
	}
	source, err := snap.Open(s.disk, desc)
	go func() {
		defer s.tasks.Leave()
		defer close(c.done)
		if c.desc, c.err = desc, err; err == nil {
			defer source.Close()
			defer context.AfterFunc(s.ctx, c.drop)()
			c.sum, c.err = source.Checksum(c.dropped)
		}
	}()
}

// Checksum waits for the checksum with this name. The report has the descriptor
// at its entry, and as Trouble anything that the replica found wrong with itself.
func (r *Range) Checksum(ctx context.Context, name uint64) (wire.Report, error) {
	r.mu.Lock()
	c := r.checksum(name)
	r.mu.Unlock()
	select {
	case <-c.done:
	case <-c.dropped.Done():
	case <-ctx.Done():
	case <-r.store.ended:
	}
	if ctx.Err() != nil || c.dropped.Err() != nil || r.store.ctx.Err() != nil {
		return wire.Report{}, errors.Newf("%w: %v did not take the checksum in time", base.ErrUnavailable, r.store.ID())
	}
	if err := r.failRead(c.err); errors.Is(err, base.ErrStoreFailing) { // Unreadable is not the same as different.
		return wire.Report{}, errors.Newf("%w: %v", base.ErrUnavailable, c.err)
	}
	report := wire.Report{Desc: c.desc, Store: r.store.ID(), Checksum: c.sum}
	if c.err != nil {
		report.Trouble = c.err.Error()
	}
	return report, nil
}
