package memgroup

import (
	"context"
	"slices"

	"go.etcd.io/raft/v3"
	"go.etcd.io/raft/v3/raftpb"

	"github.com/rangekit/rangekit/rangedesc"
	"github.com/rangekit/rangekit/replica"
)

// Point is a place where work can be held or failed.
type Point string

const (
	// Proposals are stopped before they reach the log.
	Proposals Point = "proposals"
	// CleanUp keeps leaders from starting to clear what was abandoned.
	CleanUp Point = "clean-up"
)

// Snapshot is where a snapshot for a store has started but not arrived.
func Snapshot(to rangedesc.StoreID) Point { return Point("snapshot " + to.String()) }

// Step is the start of a step of an operation that uses Cluster.OnStep.
func Step(name string) Point { return Point("step " + name) }

type gate struct {
	open chan struct{}
	err  error
}

// Loss reports whether the network loses a message. It runs under the cluster's lock.
type Loss func(from, to rangedesc.StoreID, message *raftpb.Message) bool

// OfType loses the messages of one type between two stores. Zero is any store.
// Losing MsgApp or MsgAppResp holds commits while the leader keeps its place:
// with the first, it alone has the entries.
func OfType(t raftpb.MessageType, sender, receiver rangedesc.StoreID) Loss {
	return func(from, to rangedesc.StoreID, message *raftpb.Message) bool {
		return message.GetType() == t && (sender == 0 || sender == from) && (receiver == 0 || receiver == to)
	}
}

type faults struct {
	gates    map[Point]*gate
	isolated map[rangedesc.StoreID]bool
	losses   []Loss
	sending  []rangedesc.StoreID
}

func newFaults() faults {
	return faults{gates: map[Point]*gate{}, isolated: map[rangedesc.StoreID]bool{}}
}

// Hold makes work wait at p, until Release or the end of its context.
func (c *Cluster) Hold(p Point) { c.setGate(p, &gate{open: make(chan struct{})}) }

// Fail makes proposals or snapshots fail at p, until Release.
func (c *Cluster) Fail(p Point, err error) { c.setGate(p, &gate{open: make(chan struct{}), err: err}) }

// Release ends a Hold or a Fail.
func (c *Cluster) Release(p Point) { c.setGate(p, nil) }

func (c *Cluster) setGate(p Point, g *gate) {
	c.do(func() {
		if old := c.gates[p]; old != nil {
			close(old.open)
		}
		c.gates[p] = g
	})
}

func (c *Cluster) pass(ctx context.Context, p Point) error {
	for {
		c.mu.Lock()
		g := c.gates[p]
		c.mu.Unlock()
		if g == nil {
			return nil
		} else if g.err != nil {
			return g.err
		}
		select {
		case <-g.open:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

// OnStep is a replica.Op.OnStep that waits while its Step is held.
func (c *Cluster) OnStep(ctx context.Context, step string) { _ = c.pass(ctx, Step(step)) }

// Sending returns the stores that have a snapshot in flight, in order.
func (c *Cluster) Sending() []rangedesc.StoreID {
	c.mu.Lock()
	defer c.mu.Unlock()
	return slices.Sorted(slices.Values(c.sending))
}

func (f *faults) sent(to rangedesc.StoreID) {
	i := slices.Index(f.sending, to)
	f.sending = slices.Delete(f.sending, i, i+1)
}

// Isolate cuts a store off. It still counts as live, as a store does just after it fails.
func (c *Cluster) Isolate(store rangedesc.StoreID) { c.do(func() { c.isolated[store] = true }) }

// Lose drops the messages of which l is true.
func (c *Cluster) Lose(l Loss) { c.do(func() { c.losses = append(c.losses, l) }) }

// Heal undoes every Isolate and Lose.
func (c *Cluster) Heal() {
	c.do(func() {
		clear(c.isolated)
		c.losses = nil
	})
}

// Kill stops a store for good, and everybody knows it.
func (c *Cluster) Kill(store rangedesc.StoreID) {
	c.do(func() {
		c.stores[store] = replica.Store{Node: c.stores[store].Node}
		c.each(func(m *member) {
			if m.self.StoreID == store {
				m.stop("its store was killed", nil)
			}
		})
	})
}

func (c *Cluster) connected(a, b rangedesc.StoreID) bool {
	return c.stores[a].Live && c.stores[b].Live && !c.isolated[a] && !c.isolated[b]
}

func (c *Cluster) deliver(e envelope) {
	from, to := e.from.self.StoreID, e.from.members[e.to]
	lost := slices.ContainsFunc(c.losses, func(l Loss) bool { return l(from, e.to, e.message) })
	if !lost && c.connected(from, e.to) && to != nil && to.running() && uint64(to.self.ReplicaID) == e.message.GetTo() {
		to.receive(e)
	}
	if e.message.GetType() == raftpb.MsgSnap {
		// The recipient's answer resumes replication. Without one, Raft tries again.
		e.from.raft.ReportSnapshot(e.message.GetTo(), raft.SnapshotFailure)
	}
}

// Elect has the replica on a store stand for election, as if every follower had
// timed out. It wins only if Raft lets it.
func (r *Range) Elect(store rangedesc.StoreID) {
	r.c.do(func() {
		for _, m := range r.members {
			check(m.raft.ForgetLeader())
		}
		if m := r.members[store]; m != nil && m.running() {
			check(m.raft.Campaign())
		}
	})
}

// Truncate discards every applied entry, so that a replica that lags needs a snapshot.
func (r *Range) Truncate() {
	r.c.do(func() {
		for _, m := range r.members {
			if m.applied >= must(m.log.FirstIndex()) {
				must(m.log.CreateSnapshot(m.applied, m.state.Desc.ConfState(), must(m.state.Marshal())))
				check(m.log.Compact(m.applied))
			}
		}
	})
}
