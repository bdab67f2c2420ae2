// Package memgroup runs Raft groups in memory, as a host of package replica. It
// serves the tests of the core, and member.go is the model for a host that has
// Raft groups of its own.
//
// One lock covers the cluster, and whoever holds it delivers messages until none
// is left. Only leaders tick, so no election starts unless Elect asks for it, and
// a test takes the same course every time. It runs in a testing/synctest bubble.
//
// Being for tests, it panics when Raft or its storage reports a broken invariant.
package memgroup

import (
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/cockroachdb/errors"

	"github.com/rangekit/rangekit/rangedesc"
	"github.com/rangekit/rangekit/replica"
)

const (
	tick          = 100 * time.Millisecond
	electionTicks = 10
)

// Cluster is a set of stores and the ranges on them.
type Cluster struct {
	ctx     context.Context
	cancel  context.CancelFunc
	workers sync.WaitGroup

	mu      sync.Mutex
	stores  map[rangedesc.StoreID]replica.Store
	ranges  []*Range
	network []envelope
	faults
}

// New returns a cluster with the stores s1, s2 and so on, on these nodes. The
// caller must Close it.
func New(nodes ...rangedesc.NodeID) *Cluster {
	c := &Cluster{stores: map[rangedesc.StoreID]replica.Store{}, faults: newFaults()}
	for i, node := range nodes {
		c.stores[rangedesc.StoreID(i+1)] = replica.Store{Node: node, Live: true}
	}
	c.ctx, c.cancel = context.WithCancel(context.Background())
	c.workers.Go(func() {
		for ticks := time.Tick(tick); c.ctx.Err() == nil; {
			select {
			case <-ticks:
				c.do(func() { c.each((*member).tick) })
			case <-c.ctx.Done():
			}
		}
	})
	return c
}

// Close stops every replica, and waits for the cluster's goroutines.
func (c *Cluster) Close() {
	c.cancel()
	c.do(func() { c.each(func(m *member) { m.stop("the cluster is closed", nil) }) })
	c.workers.Wait()
}

// do runs f under the lock, and then runs Raft until it has nothing more to do.
// Each message is delivered only after all that came before it is applied.
func (c *Cluster) do(f func()) {
	c.mu.Lock()
	defer c.mu.Unlock()
	f()
	for c.each((*member).handleReady); len(c.network) > 0; c.each((*member).handleReady) {
		next := c.network[0]
		c.network = c.network[1:]
		c.deliver(next)
	}
	c.each((*member).cleanUp)
}

// each visits the running replicas, in a fixed order.
func (c *Cluster) each(visit func(*member)) {
	for _, r := range c.ranges {
		for _, store := range slices.Sorted(maps.Keys(r.members)) {
			if m := r.members[store]; m.running() {
				visit(m)
			}
		}
	}
}

// Range is one Raft group.
type Range struct {
	c       *Cluster
	members map[rangedesc.StoreID]*member // The latest replica on each store, stopped or not.
	history []replica.Txn
	newest  rangedesc.Descriptor
}

// AddRange starts a range at generation 1, led by its first voter.
func (c *Cluster) AddRange(span rangedesc.Span, at rangedesc.Placement) *Range {
	r := &Range{c: c, members: map[rangedesc.StoreID]*member{}}
	c.do(func() {
		c.ranges = append(c.ranges, r)
		d := rangedesc.Descriptor{RangeID: rangedesc.RangeID(len(c.ranges)), Span: span, NextReplicaID: 1, Generation: 1}
		for i, store := range slices.Concat(at.Voters, at.NonVoters) {
			d.Replicas = append(d.Replicas, rangedesc.Replica{NodeID: c.stores[store].Node, StoreID: store, ReplicaID: d.NextReplicaID})
			if d.NextReplicaID++; i >= len(at.Voters) {
				d.Replicas[i].Type = rangedesc.NonVoter
			}
		}
		check(d.Validate())
		r.newest = d
		for _, self := range d.Replicas {
			r.start(self, replica.State{Desc: d})
		}
	})
	r.Elect(at.Voters[0])
	return r
}

// Replica returns the latest replica that a store has had, or nil.
func (r *Range) Replica(store rangedesc.StoreID) *replica.Replica {
	r.c.mu.Lock()
	defer r.c.mu.Unlock()
	if m := r.members[store]; m != nil {
		return m.replica
	}
	return nil
}

// Now returns the newest descriptor that any replica has applied, and the store
// that leads in the highest term, or zero if none does.
func (r *Range) Now() (desc rangedesc.Descriptor, leader rangedesc.StoreID) {
	r.c.mu.Lock()
	defer r.c.mu.Unlock()
	var term uint64
	for store, m := range r.members {
		if s := m.replica.Status(); s.Leader == s.ID && s.Term > term {
			leader, term = store, s.Term
		}
	}
	return r.newest.Clone(), leader
}

// History returns the transactions that have changed the descriptor, oldest first.
func (r *Range) History() []replica.Txn {
	r.c.mu.Lock()
	defer r.c.mu.Unlock()
	return slices.Clone(r.history)
}

func check(err error) {
	if err != nil {
		panic(errors.Wrap(err, "memgroup"))
	}
}

func must[T any](v T, err error) T {
	check(err)
	return v
}
