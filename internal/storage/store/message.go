package store

import (
	"cmp"

	"github.com/cockroachdb/errors"
	"go.etcd.io/raft/v3/raftpb"

	"github.com/rangekit/rangekit/internal/base"
	"github.com/rangekit/rangekit/internal/errs"
	"github.com/rangekit/rangekit/internal/storage/raftlog"
	"github.com/rangekit/rangekit/internal/storage/records"
	"github.com/rangekit/rangekit/internal/wire"
	"github.com/rangekit/rangekit/rangedesc"
	"github.com/rangekit/rangekit/replica"
	"github.com/rangekit/rangekit/replica/raftgroup"
)

// maxUninitialised bounds the replicas that exist only because of a message.
const maxUninitialised = 1 << 16

func (l *loop) receive(msg *raftgroup.Message) {
	if msg.To.StoreID != l.store.ID() {
		return
	}
	err := cmp.Or(msg.Validate(), l.checker.check(msg.Entries))
	switch {
	case err != nil:
	case msg.Proof != nil:
		l.removed(msg.To.ReplicaID, *msg.Proof)
	default:
		if m := l.recipient(msg); m != nil {
			err = m.receive(msg)
		}
	}
	if err != nil {
		l.store.log.Warn("dropped a malformed Raft message", "range", msg.Range, "from", msg.From.StoreID, errs.Attr(err))
	}
}

// recipient returns the replica that msg is for, which it creates if need be.
func (l *loop) recipient(msg *raftgroup.Message) *member {
	to := msg.To.ReplicaID
	switch m := l.members[msg.Range]; {
	case m != nil && m.replicaID() == to:
		return m
	case !msg.Introduces() || m != nil && m.replicaID() > to:
		return nil
	case m != nil:
		// A store gets a new replica of a range only after its old one was removed.
		l.remove(m, to, nil)
		if l.members[msg.Range] != nil {
			return nil // The old one is not idle yet.
		}
	}
	hard, admitted := l.absent.admit(msg.Range, to)
	if !admitted || l.uninitialised() >= maxUninitialised {
		return nil
	}
	s := l.store
	m := l.add(rangedesc.Replica{NodeID: s.cfg.Ident.Node, StoreID: s.ID(), ReplicaID: to}, records.Replica{
		State: replica.State{Desc: rangedesc.Descriptor{RangeID: msg.Range}},
		Log:   raftlog.New(s.Disk(), msg.Range, hard, raftgroup.EntryID{}),
	})
	if hard.Term != 0 {
		m.log.CoverPending() // The vote that was kept may not be durable yet.
	}
	return m
}

func (m *member) receive(msg *raftgroup.Message) error {
	if m.stopped() {
		return nil
	}
	if len(msg.Entries) > 0 && m.overloaded() {
		return nil // Raft sends them again. Until then the leader waits for this replica, or does without it.
	}
	m.catchUpOnPeers()
	work, err := m.driver.Step(msg)
	if work {
		m.loop.touch(m)
	}
	return err
}

// overloaded reports whether the disk, or the state machine, is too far behind to
// be given more entries.
func (m *member) overloaded() bool {
	most := m.loop.store.cfg.BacklogBytes
	unapplied := m.log.BytesAfter(m.applied.Last.Index) - m.log.BytesAfter(m.driver.Hard().Commit)
	return unapplied >= most || int64(m.loop.writes.JournalBacklog()) >= most/4
}

// entryChecker keeps out of the log what no version could apply. What a later
// version could is let in, and halts the replica if it commits.
type entryChecker struct {
	commands []wire.Command // Room to decode an entry in.
}

func (c *entryChecker) check(entries []raftgroup.Entry) (err error) {
	for _, e := range entries {
		if e.Conf {
			_, err = replica.DecodeTxn(&raftpb.Entry{Type: new(e.Kind()), Data: e.Data})
		} else {
			decoded := wire.Entry{Commands: c.commands}
			err = decoded.Unmarshal(e.Data)
			clear(decoded.Commands)
			c.commands = decoded.Commands[:0]
		}
		if err != nil && !errors.Is(err, base.ErrHalt) {
			return errors.Wrap(err, "an entry is malformed")
		}
	}
	return nil
}
