package store

import (
	"slices"
	"sync/atomic"
	"time"

	"github.com/cockroachdb/errors"

	"github.com/rangekit/rangekit/internal/base"
	"github.com/rangekit/rangekit/internal/errs"
	"github.com/rangekit/rangekit/internal/storage/disk"
	"github.com/rangekit/rangekit/internal/storage/keys"
	"github.com/rangekit/rangekit/retry"
)

// reviewEvery is how often the mender looks again while damage or a quarantine lasts.
const reviewEvery = time.Second

// mender confines damage to the replicas that it touches, and then removes it:
//
//  1. The disk works out which keys a damaged table has lost.
//  2. The loop halts each replica that owns any of them, as broken.
//  3. Upkeep removes those from their ranges. Only that proof deletes their data.
//  4. Once no replica owns any of the keys, they are excised, and compactions can pass.
//
// It has a goroutine of its own, which does the reading.
type mender struct {
	store  *Store
	damage atomic.Pointer[[]disk.Damage] // As last found, for any goroutine. Nil at first.
	saved  string                        // What the disk has under keys.Suspects.
}

func (x *mender) run() {
	s := x.store
	failures := 0
	for s.ctx.Err() == nil {
		unfinished, err := x.mend()
		met := s.Disk().DamageMet
		var again <-chan time.Time
		switch {
		case err != nil && s.ctx.Err() == nil:
			s.log.Warn("could not clear damage from the disk", errs.Attr(err))
			failures++
			again = time.After(retry.Options{InitialBackoff: reviewEvery, MaxBackoff: time.Minute}.Backoff(failures))
			met = nil // The failure itself may have rung it.
		case unfinished:
			failures = 0
			again = time.After(reviewEvery)
		default:
			failures = 0
		}
		select {
		case <-met:
		case <-again:
		case <-s.ctx.Done():
		}
	}
}

// mend takes all the damage as far as it can go now, and reports whether to look again.
func (x *mender) mend() (unfinished bool, err error) {
	s, d := x.store, x.store.Disk()
	all, err := d.Damage(s.ctx)
	if err != nil {
		return false, err
	}
	x.damage.Store(&all)
	if names := d.SuspectNames(); names != x.saved {
		x.saved = names
		s.Save(keys.Suspects, []byte(names))
	}
	for _, damage := range all {
		if disk.Vital(damage.Bounds) {
			d.Fail(errors.Wrap(damage.Cause, "the store's own records cannot be trusted"))
			return false, nil
		}
	}
	var unowned []disk.Damage
	err = s.call(s.ctx, func(l *loop) {
		unowned = slices.DeleteFunc(slices.Clone(all), l.haltOwners)
		unfinished = l.reviewQuarantine(all)
	})
	for _, damage := range unowned {
		err = errs.Join(err, x.excise(damage))
	}
	return unfinished || len(all) > 0, err
}

// excise removes damage, unless a replica has come to own some of it.
func (x *mender) excise(damage disk.Damage) error {
	s := x.store
	slot := s.Disk().NewTables(disk.Flushed)
	defer func() { _ = slot.Discard() }() // It has no files.
	if err := slot.AwaitSlot(s.ctx); err != nil {
		return err
	}
	return s.ask(s.ctx, func(l *loop, done func(error)) {
		owned := l.haltOwners(damage)
		if owned {
			done(nil)
			return
		}
		// A replica that comes later has its writes queued behind the excise.
		s.log.Info("excising damage that no replica owns", errs.Attr(damage.Cause))
		l.writes.Excise(damage.Bounds, done)
	})
}

// admit declines a snapshot that would be written over damage. Its replica would be
// broken from the start, and an ingest that cannot be called off would fail the disk.
func (x *mender) admit(in *incoming) error {
	s := x.store
	in.suspects = s.Disk().SuspectNames()
	var err error
	if known := x.damage.Load(); known != nil {
		err = firstCause(*known, footprint(in.desc(), keys.Log.AllOf(in.Range)))
	} else if s.Disk().Damaged() {
		err = errors.New("it has yet to examine a damaged table")
	}
	if err == nil && !in.Whole {
		span := keys.In(in.desc().Span)
		err = s.Disk().Probe(span[1], span[0].Start, span[1].Start)
	}
	if err != nil {
		return errs.Mark(errs.Errorf("declined: %v cannot read where it would go: %v", s.ID(), err), base.ErrBusy)
	}
	return nil
}

// stillAdmits declines a snapshot if damage has been met since admit. It reads nothing, so the loop may call it.
func (x *mender) stillAdmits(in *incoming) error {
	if x.store.Disk().SuspectNames() != in.suspects {
		return errs.Mark(errs.Errorf("declined: the damage on %v has just changed", x.store.ID()), base.ErrBusy)
	}
	return nil
}
