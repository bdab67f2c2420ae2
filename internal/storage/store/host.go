package store

import (
	"context"

	"go.etcd.io/raft/v3/raftpb"

	"github.com/rangekit/rangekit/rangedesc"
	"github.com/rangekit/rangekit/replica"
)

// host is a Range as a replica.Group.
type host struct{ r *Range }

// lead runs work on the loop if the replica is Raft's leader. It need not have
// committed anything yet: its first commit may be waiting for a snapshot.
func (r *Range) lead(ctx context.Context, work func() error) error {
	return r.store.call(ctx, func() (err error) {
		ran := false
		r.guard(func() {
			if r.drain(); r.group.Leader() == r.self.ReplicaID {
				err = work()
				ran = true
			}
			r.store.touch(r)
		})
		if !ran {
			return r.Status().NotLeader()
		}
		return err
	})
}

func (h host) Propose(ctx context.Context, term uint64, cc *raftpb.ConfChangeV2) (index uint64, err error) {
	var txn replica.Txn
	if err := txn.Unmarshal(cc.GetContext()); err != nil {
		return 0, err
	}
	// Followers hear of a step's commit with the next step, if there is one.
	last := txn.Kind != replica.Reconfigure || !txn.Next.Changing()
	err = h.r.lead(ctx, func() error {
		if h.r.group.Term() == term {
			if at, ok := h.r.group.Propose(nil, cc); ok {
				if index = at.Index; last {
					h.r.group.Announce()
				}
				return nil
			}
		}
		return h.r.Status().NotLeader()
	})
	return index, err
}

func (h host) Progress(ctx context.Context, ping bool) (p replica.Progress, err error) {
	err = h.r.lead(ctx, func() error {
		g := h.r.group
		p = replica.Progress{Commit: g.Hard().Commit, Followers: map[rangedesc.ReplicaID]replica.Follower{}}
		g.Followers(func(id rangedesc.ReplicaID, match, answers uint64) {
			p.Followers[id] = replica.Follower{Match: match, Answers: answers}
		})
		if ping {
			g.Probe()
		}
		return nil
	})
	return p, err
}

func (h host) SendSnapshot(ctx context.Context, to rangedesc.Replica, urgent bool) error {
	return h.r.sendSnapshot(ctx, to, urgent)
}

func (h host) HandOver(ctx context.Context, to rangedesc.Replica) error {
	return h.r.lead(ctx, func() error {
		h.r.group.HandOver(to.ReplicaID)
		return nil
	})
}

func (h host) Store(id rangedesc.StoreID) (replica.Store, bool) {
	s, _, known := h.r.store.cfg.Liveness.Store(id)
	return s, known
}
