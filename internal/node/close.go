package node

import (
	"context"
	"time"

	"github.com/cockroachdb/errors"
	"golang.org/x/sync/errgroup"

	"github.com/rangekit/rangekit/internal/errs"
	"github.com/rangekit/rangekit/internal/storage/store"
	"github.com/rangekit/rangekit/learner"
	"github.com/rangekit/rangekit/rangedesc"
)

// handOverTimeout bounds a closing node's hand-overs, all together.
const handOverTimeout = 5 * time.Second

// stopTimeout bounds the wait for the node's parts to stop. Nothing can interrupt a stalled
// disk or a machine that does not return, so after it stopParts goes on in the background.
const stopTimeout = 30 * time.Second

// Close hands the node's leaderships over, answers the calls under way, and
// stops it. Further calls return what the first did.
func (n *Node) Close() error { return n.close() }

// Abort stops the node with no hand-over.
func (n *Node) Abort() error {
	n.stop()
	return n.close()
}

func (n *Node) shutDown() error {
	n.leave() // Operations roll back, and their callers take them to the next leader.
	n.lead.Stop()
	n.monitor.Announce()
	if n.ctx.Err() == nil {
		n.upkeep.StopPlanning()
		n.handOverAll()
		n.server.Leave()
		n.Router.Leave()
	}
	n.stop()
	n.unregister()
	stopped := make(chan error, 1)
	go func() { stopped <- n.stopParts() }()
	select {
	case err := <-stopped:
		return err
	case <-time.After(stopTimeout):
		return errors.Newf("the node has not stopped within %v: a disk, the state machine or Lead may have stalled, and the directories stay locked until that ends", stopTimeout)
	}
}

func (n *Node) stopParts() error {
	n.Router.Close()
	n.monitor.Flush()
	for _, s := range n.Stores {
		s.Stop()
	}
	n.exports.Close()
	n.server.Close()
	n.socket.Load().Close()
	n.links.Close()
	n.upkeep.Close()
	n.tasks.Close()
	for _, s := range n.Stores {
		s.Wait()
	}
	n.lead.Wait()
	return closeVolumes(n.volumes)
}

// handOverAll transfers leaderships until the node leads no range that another node
// could. It takes several rounds, since a split or an election can give it more meanwhile.
func (n *Node) handOverAll() {
	ctx, cancel := context.WithTimeout(n.ctx, handOverTimeout)
	defer cancel()
	for round := 0; ctx.Err() == nil && round < rangedesc.MaxReplicas; round++ {
		found := n.handOverOnce(ctx, round)
		if !found {
			return
		}
	}
}

// handOverOnce tries one transfer of each range that the node leads, and reports whether
// there was any. Each round picks the next successor. It stops early if the cluster
// changes, as a successor may be closing too.
func (n *Node) handOverOnce(ctx context.Context, round int) (found bool) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	changed := n.monitor.Changed.Next()
	n.tasks.Go(func() {
		select {
		case <-changed:
			cancel()
		case <-ctx.Done():
		}
	})
	var g errgroup.Group
	g.SetLimit(256)
	for _, s := range n.Stores {
		for _, r := range s.Ranges(rangedesc.Span{}) {
			if successors := n.successors(r); len(successors) > 0 {
				found = true
				g.Go(func() error {
					o := learner.Options{Reason: "close"}
					return learner.TransferLeader(ctx, r.Replica, successors[(int(r.ID())+round)%len(successors)], o)
				})
			}
		}
	}
	if err := g.Wait(); err != nil {
		n.log.Debug("a hand-over failed", errs.Attr(err))
	}
	return found
}

// successors returns the stores that could take over r, if this node leads it.
func (n *Node) successors(r *store.Range) (successors []rangedesc.StoreID) {
	st := r.Status()
	live := func(r rangedesc.Replica) bool {
		s, _, _ := n.monitor.Store(r.StoreID)
		return s.Live
	}
	if st.Leader != st.ID || !st.Desc.HasQuorum(live) {
		return nil
	}
	ailments := r.Ailments()
	for _, other := range st.Desc.Replicas {
		host, _ := n.monitor.Node(other.NodeID)
		if other.NodeID != n.self.Node && other.Type.VotesAfter() && live(other) && ailments.Fit(other) && !host.Closing {
			successors = append(successors, other.StoreID)
		}
	}
	return successors
}
