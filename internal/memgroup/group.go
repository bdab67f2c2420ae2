package memgroup

import (
	"context"
	"time"

	"github.com/cockroachdb/errors"
	"go.etcd.io/raft/v3"
	"go.etcd.io/raft/v3/raftpb"
	"go.etcd.io/raft/v3/tracker"

	"github.com/rangekit/rangekit/rangedesc"
	"github.com/rangekit/rangekit/replica"
)

// snapshotStop is how long a cancelled snapshot takes to stop.
const snapshotStop = 50 * time.Millisecond

// asLeader runs f under the cluster's lock, if this replica leads.
func (m *member) asLeader(ctx context.Context, f func() error) (err error) {
	if err := ctx.Err(); err != nil {
		return err
	}
	m.c.do(func() {
		if s := m.replica.Status(); s.Leading {
			err = f()
		} else {
			err = s.NotLeader()
		}
	})
	return err
}

// Propose implements replica.Group.
func (m *member) Propose(ctx context.Context, term uint64, cc *raftpb.ConfChangeV2) (index uint64, err error) {
	if err := m.c.pass(ctx, Proposals); err != nil {
		return 0, err
	}
	err = m.asLeader(ctx, func() error {
		index = must(m.log.LastIndex()) + 1
		// Raft drops proposals during a hand-over.
		if s := m.replica.Status(); s.Term != term || m.raft.ProposeConfChange(cc) != nil {
			return s.NotLeader()
		}
		return nil
	})
	return index, err
}

// Progress implements replica.Group.
func (m *member) Progress(ctx context.Context, ping bool) (replica.Progress, error) {
	p := replica.Progress{Followers: map[rangedesc.ReplicaID]replica.Follower{}}
	err := m.asLeader(ctx, func() error {
		status := m.raft.BasicStatus()
		p.Commit = status.GetCommit()
		m.raft.WithProgress(func(id uint64, _ raft.ProgressType, follower tracker.Progress) {
			if id == status.ID {
				return
			}
			p.Followers[rangedesc.ReplicaID(id)] = replica.Follower{Match: follower.Match, Answers: m.answers[id]}
			if ping { // ReadIndex would not do: a lone voter sends nothing for it.
				m.send(m.message(raftpb.MsgHeartbeat, id))
			}
		})
		return nil
	})
	return p, err
}

func (m *member) message(t raftpb.MessageType, to uint64) *raftpb.Message {
	status := m.raft.BasicStatus()
	return &raftpb.Message{Type: t.Enum(), From: new(status.ID), To: new(to), Term: new(status.GetTerm())}
}

// SendSnapshot implements replica.Group.
func (m *member) SendSnapshot(ctx context.Context, to rangedesc.Replica, _ bool) error {
	m.c.do(func() { m.c.sending = append(m.c.sending, to.StoreID) })
	defer m.c.do(func() { m.c.sent(to.StoreID) })
	if err := m.c.pass(ctx, Snapshot(to.StoreID)); err != nil {
		if ctx.Err() != nil {
			time.Sleep(snapshotStop)
		}
		return err
	}
	return m.asLeader(ctx, func() error {
		if !m.c.connected(m.self.StoreID, to.StoreID) {
			return errors.Newf("%v is unreachable", to.StoreID)
		}
		if old := m.members[to.StoreID]; old != nil {
			old.stop("it was replaced", new(m.state.Desc))
		}
		m.start(to, replica.State{})
		message := m.message(raftpb.MsgSnap, uint64(to.ReplicaID))
		message.Snapshot = m.snapshot(must(m.log.Term(m.applied)))
		m.send(message)
		return nil
	})
}

// HandOver implements replica.Group.
func (m *member) HandOver(ctx context.Context, to rangedesc.Replica) error {
	return m.asLeader(ctx, func() error {
		m.raft.TransferLeader(uint64(to.ReplicaID))
		return nil
	})
}

// Store implements replica.Group.
func (m *member) Store(id rangedesc.StoreID) (replica.Store, bool) {
	m.c.mu.Lock()
	defer m.c.mu.Unlock()
	s, known := m.c.stores[id]
	return s, known
}
