package upkeep

import (
	"time"

	"github.com/rangekit/rangekit/internal/errs"
	"github.com/rangekit/rangekit/internal/storage/store"
	"github.com/rangekit/rangekit/retry"
)

// cleanUp finishes what was left on r, if nobody else will. Each range that needs
// it has a goroutine of its own, so one that keeps failing holds up no other.
func (u *Upkeep) cleanUp(r *store.Range) {
	u.mu.Lock()
	defer u.mu.Unlock()
	if _, underWay := u.cleaning[r]; underWay || !r.Abandoned() {
		return
	}
	u.cleaning[r] = nil
	u.tasks.Go(func() {
		backoff := retry.Options{MaxBackoff: 30 * time.Second}
		for tries := 1; ; tries++ {
			err := u.operator.CleanUp(u.ctx, r)
			if !u.cleaned(r, err) {
				u.changed.add(r) // The planner passed it over while it had an owner.
				return
			}
			if err != nil {
				u.log.Warn("clean-up failed", "range", r.ID(), "tries", tries, errs.Attr(err))
			}
			_ = backoff.Wait(u.ctx, tries) // The next try sees that the node is closing.
		}
	})
}

// cleaned records a try, and reports whether another is needed.
func (u *Upkeep) cleaned(r *store.Range, err error) (again bool) {
	u.mu.Lock()
	defer u.mu.Unlock()
	if u.cleaning[r] = err; u.ctx.Err() == nil && r.Abandoned() {
		return true
	}
	delete(u.cleaning, r)
	return false
}
