package main

import (
	"context"
	"errors"
	"fmt"
	"hash/crc32"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/lni/dragonboat/v4"
	session "github.com/lni/dragonboat/v4/client"
	"github.com/lni/dragonboat/v4/config"
	"github.com/lni/dragonboat/v4/statemachine"
	"golang.org/x/sync/errgroup"
)

// shard is one Raft group of Dragonboat's. It takes one move at a time.
type shard struct {
	cluster *dragonboatCluster
	id      uint64
	session *session.Session
	members []*replica // The voters, oldest first.
	spares  []spare    // The other hosts, longest free first.
	made    int        // How many replicas it has had.

	hearing sync.Mutex
	reign   atomic.Pointer[reign]
}

// spare is a host with no replica of a shard.
type spare struct {
	host *host
	last *replica // The one that it had, if any.
}

// reign is the time of one leader.
type reign struct {
	term, leader uint64 // Zero before the first.
	over         chan struct{}
}

func newShard(c *dragonboatCluster, id uint64) *shard {
	s := &shard{cluster: c, id: id, session: c.hosts[0].GetNoOPSession(id)}
	s.reign.Store(&reign{over: make(chan struct{})})
	for _, h := range c.hosts[:voters] {
		s.members = append(s.members, s.newReplica(h))
	}
	for _, h := range c.hosts[voters:] {
		s.spares = append(s.spares, spare{host: h})
	}
	return s
}

// newReplica chooses an unused ID, from which hostOf can tell the host.
func (s *shard) newReplica(h *host) *replica {
	s.made++
	return newReplica(h, s.id, uint64(s.made*len(s.cluster.hosts)+slices.Index(s.cluster.hosts, h)))
}

func (s *shard) hostOf(replicaID uint64) *host {
	return s.cluster.hosts[replicaID%uint64(len(s.cluster.hosts))]
}

// heard takes any replica's word of a leader.
func (s *shard) heard(term, leader uint64) {
	s.hearing.Lock()
	defer s.hearing.Unlock()
	if old := s.reign.Load(); leader != 0 && term > old.term {
		s.reign.Store(&reign{term, leader, make(chan struct{})})
		close(old.over)
	}
}

// start starts a founding replica, or with no founders one that joins as a non-voter.
func (s *shard) start(r *replica, founders map[uint64]dragonboat.Target) error {
	joins := founders == nil
	machine := func(_, _ uint64) statemachine.IOnDiskStateMachine { return r }
	return r.host.StartOnDiskReplica(founders, joins, machine, config.Config{
		ShardID:                s.id,
		ReplicaID:              r.id,
		IsNonVoting:            joins,
		HeartbeatRTT:           1,
		ElectionRTT:            uint64(electionTimeout.Milliseconds()) / s.cluster.rtt,
		CheckQuorum:            true,
		Quiesce:                s.cluster.quiesce,
		DisableAutoCompactions: true, // Of the log's Pebble, after every snapshot.
	})
}

// retry calls try with the leader's host until that gives a lasting answer. It goes
// again as soon as there is a new leader, or in a millisecond.
func (s *shard) retry(try func(*host) error) error {
	for began := time.Now(); ; {
		now, wait, err := s.reign.Load(), patience, dragonboat.ErrShardNotReady
		if now.leader != 0 {
			wait, err = time.Millisecond, try(s.hostOf(now.leader))
		}
		if err == nil {
			return nil
		}
		passing := dragonboat.IsTempError(err) || errors.Is(err, dragonboat.ErrShardNotFound)
		if !passing || time.Since(began) > patience {
			return fmt.Errorf("shard %d: %w", s.id, err)
		}
		select {
		case <-now.over:
		case <-time.After(wait):
		}
	}
}

// await waits for a request. These calls need no context and no timer, so they cost
// less than their Sync forms.
func await(request *dragonboat.RequestState, err error) error {
	if err != nil {
		return err
	}
	switch result := <-request.AppliedC(); {
	case result.Completed():
		return nil
	case result.Rejected():
		return dragonboat.ErrRejected
	case result.Timeout():
		return dragonboat.ErrTimeout
	default:
		return dragonboat.ErrShardNotReady
	}
}

func (s *shard) propose(command []byte) error {
	return s.retry(func(h *host) error {
		request, err := h.Propose(s.session, command, s.cluster.resendAfter)
		if err = await(request, err); err == nil {
			request.Release()
		}
		return err
	})
}

func (s *shard) read(key []byte) (value []byte, err error) {
	err = s.retry(func(h *host) error {
		request, err := h.ReadIndex(s.id, s.cluster.resendAfter)
		if err = await(request, err); err == nil {
			value, err = h.NAReadLocalNode(request, key)
			request.Release()
		}
		return err
	})
	return value, err
}

// catchUp returns once r has applied all that was committed before the call.
func (s *shard) catchUp(r *replica) error {
	return s.retry(func(*host) error { return await(r.host.ReadIndex(s.id, s.cluster.resendAfter)) })
}

// compact takes a snapshot and drops the whole log behind it.
func (s *shard) compact(r *replica) error {
	return await(r.host.RequestSnapshot(s.id, dragonboat.SnapshotOption{OverrideCompactionOverhead: true}, patience))
}

// move adds a non-voter, waits for its snapshot, promotes it, hands over if the leader
// is to go, and removes the old replica. That one's data is deleted afterwards.
func (s *shard) move(which role) error {
	leading := s.reign.Load().leader
	old := s.members[slices.IndexFunc(s.members, func(r *replica) bool { return (r.id == leading) == (which == leader) })]
	to := s.spares[0]
	if to.last != nil { // Dragonboat panics if a shard starts on a host that is still unloading it.
		if err := within(to.last.closed, "a replica to stop"); err != nil {
			return err
		}
	}
	next := s.newReplica(to.host)
	if err := s.fill(next); err != nil {
		return fmt.Errorf("fill: %w", err)
	}
	err := s.retry(func(h *host) error {
		return await(h.RequestAddReplica(s.id, next.id, next.host.RaftAddress(), 0, patience))
	})
	if err != nil {
		return fmt.Errorf("promote: %w", err)
	}
	if which == leader {
		if err := s.handOver(next); err != nil {
			return fmt.Errorf("hand over: %w", err)
		}
	}
	if err := s.retry(func(h *host) error { return await(h.RequestDeleteReplica(s.id, old.id, 0, patience)) }); err != nil {
		return fmt.Errorf("remove: %w", err)
	}
	s.members = append(slices.DeleteFunc(s.members, func(r *replica) bool { return r == old }), next)
	s.spares = append(s.spares[1:], spare{old.host, old})
	return s.discard(old)
}

// fill starts and adds a non-voter, and waits until it has a snapshot. The leader
// streams its present state, so that leaves it caught up but for writes made since.
func (s *shard) fill(r *replica) error {
	var steps errgroup.Group
	if s.cluster.startFirst {
		steps.SetLimit(1)
	}
	steps.Go(func() error { return s.start(r, nil) })
	steps.Go(func() error {
		return s.retry(func(h *host) error {
			return await(h.RequestAddNonVoting(s.id, r.id, r.host.RaftAddress(), 0, patience))
		})
	})
	if err := steps.Wait(); err != nil {
		return err
	}
	return within(r.filled, "a snapshot")
}

// handOver first lets r learn that it votes. Even so r may refuse to stand, and the
// leader then drops writes for an election timeout. The next try waits a little longer
// than that, so that no write is held up by two.
func (s *shard) handOver(r *replica) error {
	if err := s.catchUp(r); err != nil {
		return err
	}
	return s.retry(func(h *host) error {
		now := s.reign.Load()
		if now.leader == r.id {
			return nil
		} else if err := h.RequestLeaderTransfer(s.id, r.id); err != nil {
			return err
		}
		select {
		case <-now.over:
		case <-time.After(electionTimeout * 5 / 4):
		}
		return dragonboat.ErrShardNotReady
	})
}

// discard stops a removed replica, unless it has done so itself, and then deletes its
// data in the background.
func (s *shard) discard(r *replica) error {
	if err := r.host.StopReplica(s.id, r.id); err != nil && !errors.Is(err, dragonboat.ErrShardNotFound) {
		return err
	}
	s.cluster.cleanUps.Go(func() error {
		if err := within(r.closed, "a replica to stop"); err != nil {
			return err
		}
		return errors.Join(r.host.RemoveData(s.id, r.id), r.erase())
	})
	return nil
}

func within(event <-chan struct{}, what string) error {
	select {
	case <-event:
		return nil
	case <-time.After(patience):
		return fmt.Errorf("waited %v for %s", patience, what)
	}
}

// check compares the shard's membership with what the moves asked for, and its
// replicas with each other.
func (s *shard) check() error {
	var got *dragonboat.Membership
	err := s.retry(func(h *host) (err error) {
		ctx, cancel := context.WithTimeout(background, s.cluster.resendAfter)
		defer cancel()
		got, err = h.SyncGetShardMembership(ctx, s.id)
		return err
	})
	if err != nil {
		return err
	}
	sums := map[uint32]bool{}
	for _, r := range s.members {
		if got.Nodes[r.id] == "" || len(got.Nodes) != voters || len(got.NonVotings) > 0 {
			return fmt.Errorf("shard %d has the wrong members: %+v", s.id, got)
		}
		if err := s.catchUp(r); err != nil {
			return err
		}
		var sum uint32
		err := r.scan(func(key, value []byte) error {
			sum = crc32.Update(crc32.Update(sum, crc32.IEEETable, key), crc32.IEEETable, value)
			return nil
		})
		if err != nil {
			return err
		}
		sums[sum] = true
	}
	if len(sums) > 1 {
		return fmt.Errorf("the replicas of shard %d differ", s.id)
	}
	return nil
}
