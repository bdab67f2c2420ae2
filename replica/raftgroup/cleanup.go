package raftgroup

import (
	"context"
	"time"

	"github.com/cockroachdb/errors"

	"github.com/rangekit/rangekit/learner"
	"github.com/rangekit/rangekit/replica"
	"github.com/rangekit/rangekit/retry"
)

// startCleanUp is called whenever the replica leads a range whose unfinished work
// has no owner. It runs under the replica's lock.
func (t *tasks) startCleanUp() {
	t.mu.Lock()
	defer t.mu.Unlock()
	if !t.cleaning {
		t.cleaning = true
		t.env.Go(t.cleanUp)
	}
}

// cleanUp tries until nothing is left, or that is no longer this replica's to do.
func (t *tasks) cleanUp() {
	if repeats := t.countTerm(); repeats > 0 {
		// Its hand-over has failed. Each try costs an election, so the range serves for a while first.
		_ = retry.Options{InitialBackoff: time.Second, MaxBackoff: time.Minute}.Wait(t.life, repeats)
	}
	backoff := retry.Options{MaxBackoff: 30 * time.Second}
	for tries := 1; t.life.Err() == nil; tries++ {
		var err error
		if t.replica().Abandoned() {
			err = t.tryOnce(t.life)
		}
		if t.endCleanUp(err) {
			return
		}
		_ = backoff.Wait(t.life, tries) // The loop sees if the driver has stopped.
	}
}

// countTerm returns in how many earlier terms this replica has had to hand over to finish the
// present change, and could not.
func (t *tasks) countTerm() (repeats int) {
	s := t.replica().Status()
	self, _ := s.Desc.ByID(s.ID)
	t.mu.Lock()
	defer t.mu.Unlock()
	switch r := &t.rebuffs; {
	case self.Type.VotesAfter():
		return 0
	case r.generation != s.Desc.Generation:
		*r = rebuffs{generation: s.Desc.Generation, term: s.Term}
	case r.term != s.Term:
		r.term = s.Term
		r.count++
	}
	return t.rebuffs.count
}

// rebuffs counts the terms in which a replica that is being demoted has been elected again.
type rebuffs struct {
	generation int64
	term       uint64
	count      int
}

// endCleanUp records a try, and reports whether this goroutine is done. It gives up its
// place before it looks at the replica, so that no call of startCleanUp is missed.
func (t *tasks) endCleanUp(err error) (done bool) {
	t.mu.Lock()
	t.cleaning = false
	t.mu.Unlock()
	abandoned := t.replica().Abandoned()

	t.mu.Lock()
	defer t.mu.Unlock()
	t.trouble = nil
	if !abandoned || t.cleaning {
		return true
	}
	t.cleaning, t.trouble = true, err
	return false
}

// finishChange is the default clean-up. It does not queue, since whoever owns the
// range clears it first anyway.
func (t *tasks) finishChange(ctx context.Context) error {
	err := learner.CleanUp(ctx, t.replica(), learner.Options{Yield: true})
	if errors.Is(err, replica.ErrBusy) {
		return nil
	}
	return err
}

// Trouble returns why clean-up keeps failing, or nil. It is for any goroutine.
func (d *Driver) Trouble() error {
	d.tasks.mu.Lock()
	defer d.tasks.mu.Unlock()
	return d.tasks.trouble
}
