package store

import (
	"cmp"

	"github.com/cockroachdb/errors"
	"go.etcd.io/raft/v3/raftpb"

	"github.com/rangekit/rangekit/internal/base"
	"github.com/rangekit/rangekit/internal/errs"
	"github.com/rangekit/rangekit/internal/group"
	"github.com/rangekit/rangekit/internal/storage/keys"
	"github.com/rangekit/rangekit/internal/storage/raftlog"
	"github.com/rangekit/rangekit/internal/wire"
	"github.com/rangekit/rangekit/rangedesc"
	"github.com/rangekit/rangekit/replica"
)

// maxUninitialised bounds the replicas that exist only because of a message.
const maxUninitialised = 1 << 16

func (s *Store) receive(m *wire.RaftMessage) {
	if m.To.StoreID != s.ID() {
		return
	}
	err := cmp.Or(group.Validate(m), s.checkEntries(m.Entries))
	switch {
	case err != nil:
	case m.Proof != nil:
		s.removed(m.To.ReplicaID, *m.Proof)
	default:
		if r := s.recipient(m); r != nil {
			r.guard(func() { err = r.receive(m) })
		}
	}
	if err != nil {
		s.log.Warn("dropped a malformed Raft message", "range", m.Range, "from", m.From.StoreID, errs.Attr(err))
	}
}

// checkEntries keeps out of the log what no version could apply. What a later
// version could is let in, and halts the replica if it commits.
func (s *Store) checkEntries(entries []wire.RaftEntry) (err error) {
	for _, e := range entries {
		if e.Conf {
			_, err = replica.DecodeTxn(&raftpb.Entry{Data: e.Data})
		} else {
			decoded := wire.Entry{Commands: s.commands}
			err = decoded.Unmarshal(e.Data)
			clear(decoded.Commands)
			s.commands = decoded.Commands[:0]
		}
		if err != nil && !errors.Is(err, base.ErrHalt) {
			return errors.Wrap(err, "an entry is malformed")
		}
	}
	return nil
}

func (r *Range) receive(m *wire.RaftMessage) error {
	if r.state.Desc.Removed(m.From.ReplicaID) {
		r.tellRemoved(m.From)
		return nil
	}
	if len(m.Entries) > 0 && r.overloaded() {
		return nil // Raft sends them again. Until then the leader waits for this replica, or does without it.
	}
	var err error
	if m.Probe == 0 {
		if r.group.DrainFirst(m) {
			r.drain()
		}
		err = r.group.Step(m)
	} else if !r.group.StepProbe(m) {
		return nil
	}
	r.store.touch(r)
	if r.group.Leading() {
		r.Progressed()
	}
	return err
}

// overloaded reports whether the disk, or the state machine, is too far behind to
// be given more entries.
func (r *Range) overloaded() bool {
	s := r.store
	unapplied := r.log.BytesAfter(r.applied.Last.Index) - r.log.BytesAfter(r.group.Hard().Commit)
	return unapplied >= s.cfg.BacklogBytes || int64(s.journal.Pending()) >= s.cfg.BacklogBytes/4
}

// recipient returns the replica that m is for, which it creates if need be.
func (s *Store) recipient(m *wire.RaftMessage) *Range {
	r := s.ranges[m.Range]
	switch {
	case r != nil && r.self.ReplicaID == m.To.ReplicaID:
		return r
	case !group.Introduces(m) || r != nil && r.self.ReplicaID > m.To.ReplicaID:
		return nil
	case r != nil:
		// A store gets a new replica of a range only after its old one was removed.
		if s.remove(r, m.To.ReplicaID, nil); s.ranges[m.Range] != nil {
			return nil
		}
	}
	hard, admitted := s.admit(m.Range, m.To.ReplicaID)
	if !admitted || len(s.ranges)-s.tree.Len() >= maxUninitialised {
		return nil
	}
	self := rangedesc.Replica{NodeID: s.cfg.Ident.Node, StoreID: s.ID(), ReplicaID: m.To.ReplicaID}
	state := replica.State{Desc: rangedesc.Descriptor{RangeID: m.Range}}
	return s.add(self, state, wire.Applied{}, raftlog.New(s.disk, m.Range, hard, wire.EntryID{}))
}

// admit reports whether the store may hold the replica with this ID, and returns
// the term and vote that it already has here.
func (s *Store) admit(id rangedesc.RangeID, replicaID rangedesc.ReplicaID) (hard wire.HardState, ok bool) {
	if r := s.ranges[id]; r != nil && r.self.ReplicaID >= replicaID {
		r.guard(r.drain)
		return r.log.Hard(), r.self.ReplicaID == replicaID && r.stopped == nil
	}
	tombstone, err1 := s.disk.Number(keys.Tombstone.Of(id))
	_, err2 := s.disk.Record(keys.HardState.Of(id), &hard)
	if err := errors.Join(err1, err2); err != nil {
		s.disk.Fail(err) // Without them, the store could vote twice.
		return hard, false
	}
	ok = uint64(replicaID) >= tombstone && replicaID >= hard.Replica
	if hard.Replica != replicaID {
		hard = wire.HardState{Replica: replicaID}
	}
	return hard, ok
}

// tellRemoved sends a replica that the descriptor lacks the proof of it.
func (r *Range) tellRemoved(to rangedesc.Replica) {
	r.store.cfg.Peers.Send(&wire.RaftMessage{Range: r.id, From: r.self, To: to, Proof: &r.state.Desc})
}
