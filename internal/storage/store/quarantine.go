package store

import (
	"time"

	"github.com/rangekit/rangekit/internal/storage/disk"
	"github.com/rangekit/rangekit/internal/storage/keys"
	"github.com/rangekit/rangekit/internal/storage/records"
	"github.com/rangekit/rangekit/rangedesc"
	"github.com/rangekit/rangekit/retry"
)

// forgiveAfter is how long after its quarantine a range's next break counts as its first.
const forgiveAfter = 10 * time.Minute

// quarantine has the ranges that lately had a broken replica removed from this store.
// The loop owns it.
//
// Placement gives a store no replica of a range that it reports as broken. So the store
// goes on reporting one until the damage in its span is gone, and for longer each time
// that it breaks again. That bounds the churn on a disk that keeps failing.
type quarantine map[rangedesc.RangeID]*breakage

// breakage is the record of one range in quarantine.
type breakage struct {
	repeats   int           // How many of its replicas here broke before the last.
	footprint []keys.Bounds // Of the last.
	reported  bool          // The store lists the range as broken, with no initialised replica.
	until     time.Time     // It is reported at least until then.
}

// quarantineIfBroken decides what the store reports of a replica that has left memory.
func (l *loop) quarantineIfBroken(m *member) {
	id, totals := m.handle.id, &l.store.totals
	// A machine that hung here may hang again, so that earns a quarantine too.
	unfit := totals.broken.has(id) || m.tally.overdue
	totals.stuck.set(id, false)
	earlier := l.quarantine[id]
	if !m.initialised() || !unfit {
		totals.broken.set(id, earlier != nil && earlier.reported)
		return
	}
	b := &breakage{footprint: footprint(m.desc(), keys.Log.AllOf(id)), reported: true, until: time.Now()}
	if earlier != nil && !earlier.forgiven() {
		b.repeats = earlier.repeats + 1
		b.until = b.until.Add(retry.Options{InitialBackoff: 5 * time.Second, MaxBackoff: time.Hour}.Backoff(b.repeats))
	}
	if l.quarantine == nil {
		l.quarantine = quarantine{}
	}
	l.quarantine[id] = b
	totals.broken.set(id, true)
	l.store.Disk().DamageMet.Ring() // The mender may now excise, and it ends the quarantine.
}

func (b *breakage) forgiven() bool { return !b.reported && time.Since(b.until) > forgiveAfter }

// liftQuarantine stops reporting a range of which the store has been given a new replica
// even so, or repair would remove that.
func (l *loop) liftQuarantine(stored records.Replica) {
	desc := stored.State.Desc
	if len(desc.Replicas) > 0 {
		l.endQuarantine(desc.RangeID)
	}
}

func (l *loop) endQuarantine(id rangedesc.RangeID) {
	if b := l.quarantine[id]; b != nil && b.reported {
		b.reported = false
		b.until = time.Now()
		l.store.totals.broken.set(id, false)
	}
}

// reviewQuarantine ends each quarantine that is over, and reports whether any goes on.
func (l *loop) reviewQuarantine(damage []disk.Damage) (goesOn bool) {
	for id, b := range l.quarantine {
		switch {
		case b.forgiven():
			delete(l.quarantine, id)
		case time.Now().Before(b.until) || firstCause(damage, b.footprint) != nil:
			goesOn = true
		default:
			l.endQuarantine(id)
		}
	}
	return goesOn
}
