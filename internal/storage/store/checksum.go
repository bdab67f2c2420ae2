package store

import (
	"context"
	"slices"
	"sync"

	"github.com/cockroachdb/errors"

	"github.com/rangekit/rangekit/internal/base"
	"github.com/rangekit/rangekit/internal/errs"
	"github.com/rangekit/rangekit/internal/storage/snap"
	"github.com/rangekit/rangekit/internal/wire"
	"github.com/rangekit/rangekit/rangedesc"
)

// checksumsKept bounds the checks of one replica that are under way or uncollected.
const checksumsKept = 4

// checksum is one replica's part in a consistency check.
type checksum struct {
	name    uint64
	start   sync.Once
	dropped context.Context // Ends when it is no longer kept.
	drop    context.CancelFunc

	done chan struct{} // Closing it passes the rest to whoever collects it.
	desc rangedesc.Descriptor
	sum  []byte
	err  error
}

// checksums is a replica's latest. It is for any goroutine.
type checksums struct {
	mu   sync.Mutex
	kept []*checksum // Oldest first.
}

// named returns the checksum with this name. Whichever comes first, its entry or the
// caller who collects it, creates it.
func (cs *checksums) named(name uint64) *checksum {
	cs.mu.Lock()
	defer cs.mu.Unlock()
	if i := slices.IndexFunc(cs.kept, func(c *checksum) bool { return c.name == name }); i >= 0 {
		return cs.kept[i]
	}
	if len(cs.kept) == checksumsKept {
		cs.kept[0].drop()
		cs.kept = slices.Delete(cs.kept, 0, 1)
	}
	c := &checksum{name: name, done: make(chan struct{})}
	c.dropped, c.drop = context.WithCancel(context.Background())
	cs.kept = append(cs.kept, c)
	return c
}

// Check has every replica take a checksum, under this name, at one log index.
func (r *Range) Check(ctx context.Context, name uint64) error {
	b := newWriteBatch(&r.writes.admission, wire.Encode(&wire.Entry{Checksum: name}))
	b.holders.Add(1)
	proposed := false
	err := r.store.call(ctx, func(l *loop) {
		l.with(r, func(m *member) {
			m.propose(b)
			m.driver.Announce()
			proposed = true
		})
	})
	if err != nil {
		return err
	}
	if !proposed {
		return r.refusal()
	}
	return b.wait(ctx, r.id)
}

// startChecksum takes a view of the replica, which the disk must have as of the
// checksum's entry, and hashes it in the background. It is called by a worker.
func (r *Range) startChecksum(name uint64) {
	s, c := r.store, r.checksums.named(name)
	c.start.Do(func() {
		if !s.tasks.Enter() {
			return
		}
		source, err := snap.Open(s.Disk(), r.id)
		c.desc, c.err = r.Status().Desc, err
		go func() {
			defer s.tasks.Leave()
			defer close(c.done)
			if err == nil {
				defer source.Close()
				defer context.AfterFunc(s.ctx, c.drop)()
				c.sum, c.err = source.Checksum(s.pacing(c.dropped))
			}
		}()
	})
}

// Checksum waits for the checksum with this name. The report has the descriptor
// at its entry, and as Trouble anything that the replica found wrong with itself.
func (r *Range) Checksum(ctx context.Context, name uint64) (wire.Report, error) {
	c := r.checksums.named(name)
	select {
	case <-c.done:
	case <-c.dropped.Done():
	case <-ctx.Done():
	case <-r.store.ended:
	}
	if ctx.Err() != nil || c.dropped.Err() != nil || r.store.ctx.Err() != nil {
		return wire.Report{}, errs.Errorf("%w: %v did not take the checksum in time", base.ErrUnavailable, r.store.ID())
	}
	if err := r.failRead(c.err); errors.Is(err, base.ErrStoreFailing) { // Unreadable is not the same as different.
		return wire.Report{}, errs.Errorf("%w: %v", base.ErrUnavailable, c.err)
	}
	report := wire.Report{Desc: c.desc, Store: r.store.ID(), Checksum: c.sum}
	if c.err != nil {
		report.Trouble = c.err.Error()
	}
	return report, nil
}
