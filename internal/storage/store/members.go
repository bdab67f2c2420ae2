package store

import (
	"github.com/cockroachdb/errors"

	"github.com/rangekit/rangekit/internal/storage/records"
	"github.com/rangekit/rangekit/rangedesc"
	"github.com/rangekit/rangekit/replica/raftgroup"
)

// add starts a replica, in place of any uninitialised one that the store has of the
// range. The caller publishes the index.
func (l *loop) add(self rangedesc.Replica, stored records.Replica) *member {
	id := stored.State.Desc.RangeID
	if old := l.members[id]; old != nil {
		l.forget(old, errors.New("the replica was replaced"), nil)
	}
	l.liftQuarantine(stored)
	m := newMember(l, self, stored)
	l.members[id] = m
	if m.initialised() {
		l.index.Set(stored.State.Desc.Span.Start, m.handle)
	}
	l.touch(m)
	return m
}

// forget stops a replica and drops it from memory. The caller publishes the index.
func (l *loop) forget(m *member, why error, proof *rangedesc.Descriptor) {
	m.stop(why, proof)
	m.log.Close()
	delete(l.members, m.handle.id)
	if m.initialised() {
		l.index.Delete(m.desc().Span.Start)
	}
	l.quarantineIfBroken(m)
}

func (l *loop) publishIndex() { l.store.index.Store(l.index.Clone()) }

// overlapping returns the initialised members that share a key with span, in key order.
func (l *loop) overlapping(span rangedesc.Span) []*member {
	var found []*member
	for _, r := range l.index.Overlapping(span) {
		found = append(found, l.members[r.id])
	}
	return found
}

func (l *loop) uninitialised() int { return len(l.members) - l.index.Len() }

// admit reports whether the store may hold the replica with this ID, and returns
// the term and vote that it already has here.
func (l *loop) admit(id rangedesc.RangeID, replicaID rangedesc.ReplicaID) (hard raftgroup.HardState, ok bool) {
	m := l.members[id]
	if m == nil || m.replicaID() < replicaID {
		return l.absent.admit(id, replicaID)
	}
	m.driver.Drain()
	return m.log.Hard(), m.replicaID() == replicaID && !m.stopped()
}
