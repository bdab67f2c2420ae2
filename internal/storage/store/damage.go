package store

import (
	"github.com/rangekit/rangekit/internal/storage/apply"
	"github.com/rangekit/rangekit/internal/storage/disk"
	"github.com/rangekit/rangekit/internal/storage/keys"
	"github.com/rangekit/rangekit/rangedesc"
)

// footprint returns all the keys of a replica that are not vital to its store, given
// those of its log.
func footprint(desc *rangedesc.Descriptor, log keys.Bounds) []keys.Bounds {
	return []keys.Bounds{keys.History.AllOf(desc.RangeID), log, keys.ReceiptsIn(desc.Span), keys.DataIn(desc.Span)}
}

// firstCause returns the cause of the first damage that overlaps any of the bounds, or nil.
func firstCause(all []disk.Damage, bounds []keys.Bounds) error {
	for _, damage := range all {
		for _, b := range bounds {
			if disk.Overlap(damage.Bounds, b) {
				return damage.Cause
			}
		}
	}
	return nil
}

// haltOwners breaks every replica that owns a damaged key, and reports whether there is
// any. One that has halted, or is being removed, owns its keys until it is erased.
func (l *loop) haltOwners(damage disk.Damage) (owned bool) {
	for _, m := range l.members {
		if m.initialised() && firstCause([]disk.Damage{damage}, footprint(m.desc(), m.log.Stored())) != nil {
			m.haltAsBroken(damage.Cause)
			owned = true
		}
	}
	return owned
}

// haltDamagedLogs breaks the replicas whose logs could not be loaded, before any has run.
func (l *loop) haltDamagedLogs() {
	for _, m := range l.members {
		if err := m.log.Damage(); err != nil {
			m.haltAsBroken(err)
		}
	}
}

// haltAsBroken halts the replica and has it replaced, even if it had already halted
// for a cause that does not call for that.
func (m *member) haltAsBroken(cause error) {
	m.driver.Halt(&apply.StorageError{Err: cause})
	m.loop.store.totals.broken.set(m.handle.id, true)
}
