package grouptest

import (
	"context"
	"time"

	"github.com/cockroachdb/errors"
	"go.etcd.io/raft/v3/raftpb"

	"github.com/rangekit/rangekit/learner"
	"github.com/rangekit/rangekit/rangedesc"
	"github.com/rangekit/rangekit/replica"
	"github.com/rangekit/rangekit/replica/raftgroup"
)

// Point is a place where work can be held or failed.
type Point string

const (
	// Proposals is where a change's transaction is about to enter the log. Commands do not pass it.
	Proposals Point = "proposals"
	// CleanUp is where a leader is about to finish a change that was abandoned.
	CleanUp Point = "clean-up"
)

// Snapshot is where a snapshot for a store has started but not arrived.
func Snapshot(to rangedesc.StoreID) Point { return Point("snapshot " + to.String()) }

// Step is the start of a step of a clean-up, or of an operation that uses [Cluster.OnStep].
func Step(name string) Point { return Point("step " + name) }

// Loss reports whether the network loses a message. It must not call the cluster. The answer
// to a snapshot is shown to it as a MsgAppResp that has only its stores, and is held while lost.
type Loss func(m *raftgroup.Message) bool

// OfType loses the messages of one type between two stores. Zero is any store. Losing
// MsgApp or MsgAppResp holds commits while the leader keeps its place: with the first, it
// alone has the entries.
func OfType(t raftpb.MessageType, from, to rangedesc.StoreID) Loss {
	return func(m *raftgroup.Message) bool {
		return m.Type == int32(t) && (from == 0 || from == m.From.StoreID) && (to == 0 || to == m.To.StoreID)
	}
}

// faults is what is wrong with a cluster, whose lock guards it.
type faults struct {
	gates    map[Point]error // Work waits at a point whose error is nil.
	isolated map[rangedesc.StoreID]bool
	losses   []Loss
}

// change alters the faults, once the cluster has come to rest.
func (c *Cluster) change(alter func(*faults)) {
	settle()
	c.mu.Lock()
	defer c.mu.Unlock()
	alter(&c.faults)
	c.changed.Raise()
}

// await returns once done, which runs under the lock, is true of the faults.
func (c *Cluster) await(ctx context.Context, done func(*faults) bool) error {
	for {
		c.mu.Lock()
		ok, changed := done(&c.faults), c.changed.Next()
		c.mu.Unlock()
		if ok {
			return nil
		}
		select {
		case <-changed:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

// Hold makes work wait at p, until Release or the end of its context.
func (c *Cluster) Hold(p Point) { c.Fail(p, nil) }

// Fail makes proposals, snapshots or clean-ups fail at p, until Release.
func (c *Cluster) Fail(p Point, err error) { c.change(func(f *faults) { f.gates[p] = err }) }

// Release ends a Hold or a Fail.
func (c *Cluster) Release(p Point) { c.change(func(f *faults) { delete(f.gates, p) }) }

// pass waits while p is held, and fails if p does.
func (c *Cluster) pass(ctx context.Context, p Point) error {
	var failure error
	err := c.await(ctx, func(f *faults) bool {
		var gated bool
		failure, gated = f.gates[p]
		return !gated || failure != nil
	})
	if err != nil {
		return err
	}
	return failure
}

// OnStep is a replica.Op.OnStep that waits while its [Step] is held.
func (c *Cluster) OnStep(ctx context.Context, step string) { _ = c.pass(ctx, Step(step)) }

// cleanUp is each Host's clean-up. It tries again when a fault changes or after a second,
// where a Host would back off for a random time.
func (c *Cluster) cleanUp(ctx context.Context, r *replica.Replica) error {
	for {
		changed := c.changed.Next()
		err := c.pass(ctx, CleanUp)
		if err == nil && r.Abandoned() {
			err = learner.CleanUp(ctx, r, learner.Options{Yield: true, OnStep: c.OnStep})
		}
		if !r.Abandoned() {
			return nil
		}
		select {
		case <-changed:
		case <-time.After(time.Second):
		case <-ctx.Done():
			return err
		}
	}
}

// Isolate cuts a store off. It still counts as live, as a store does just after it fails.
func (c *Cluster) Isolate(store rangedesc.StoreID) {
	c.change(func(f *faults) { f.isolated[store] = true })
}

// Lose drops the messages of which l is true.
func (c *Cluster) Lose(l Loss) { c.change(func(f *faults) { f.losses = append(f.losses, l) }) }

// Heal undoes every Isolate and Lose.
func (c *Cluster) Heal() {
	c.change(func(f *faults) {
		clear(f.isolated)
		f.losses = nil
	})
}

// Kill closes a store's Host, and every other store knows that it is not live.
func (c *Cluster) Kill(store rangedesc.StoreID) {
	settle()
	c.stop(store)
}

// Restart kills a store, if it is live, and starts it again on what Config.Storage gives.
func (c *Cluster) Restart(store rangedesc.StoreID) error {
	if !c.exists(store) {
		return errors.Newf("unknown store %v", store)
	}
	c.Kill(store)
	return c.start(store)
}
