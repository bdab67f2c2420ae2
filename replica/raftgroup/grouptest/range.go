package grouptest

import (
	"context"
	"slices"
	"time"

	"github.com/cockroachdb/errors"

	"github.com/rangekit/rangekit/internal/base"
	"github.com/rangekit/rangekit/rangedesc"
	"github.com/rangekit/rangekit/replica"
	"github.com/rangekit/rangekit/replica/raftgroup"
)

// Range is one Raft group, as an observer of every store sees it.
type Range struct {
	c  *Cluster
	id rangedesc.RangeID

	// The cluster's lock guards these.
	replicas map[rangedesc.StoreID]*replica.Replica // The latest on each store, stopped or not.
	history  []replica.Txn
	newest   rangedesc.Descriptor
}

// AddRange starts a range at generation 1, and returns once its first voter leads.
func (c *Cluster) AddRange(span rangedesc.Span, at rangedesc.Placement) (*Range, error) {
	if err := at.Validate(); err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(context.Background(), 10*time.Second)
	defer cancel()
	r := c.newRange()
	for _, store := range slices.Concat(at.Voters, at.NonVoters) {
		if !c.exists(store) {
			return nil, base.UnknownStore(store)
		}
		if err := c.Host(store).Bootstrap(ctx, r.id, span, at); err != nil {
			return nil, err
		}
	}
	r.Elect(at.Voters[0])
	leader, err := c.Host(at.Voters[0]).Replica(r.id)
	if err != nil {
		return nil, err
	}
	if _, err := leader.Await(ctx, func(s *replica.Status) bool { return s.Leading }); err != nil {
		return nil, errors.Wrapf(err, "electing %v", at.Voters[0])
	}
	return r, nil
}

func (c *Cluster) newRange() *Range {
	c.mu.Lock()
	defer c.mu.Unlock()
	r := &Range{c: c, id: rangedesc.RangeID(len(c.ranges) + 1), replicas: map[rangedesc.StoreID]*replica.Replica{}}
	c.ranges = append(c.ranges, r)
	return r
}

// observe runs note under the lock, if AddRange made the range.
func (c *Cluster) observe(id rangedesc.RangeID, note func(*Range)) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if id <= rangedesc.RangeID(len(c.ranges)) {
		note(c.ranges[id-1])
	}
}

func (c *Cluster) started(store rangedesc.StoreID, started *replica.Replica) {
	desc := started.Status().Desc
	c.observe(desc.RangeID, func(r *Range) {
		r.replicas[store] = started
		if r.newest.RangeID == 0 {
			r.newest = desc
		}
	})
}

func (c *Cluster) applied(t *raftgroup.Transition) {
	desc := t.After.State.Desc
	c.observe(desc.RangeID, func(r *Range) {
		if desc.Generation > r.newest.Generation {
			r.newest = desc
			r.history = append(r.history, t.Txn)
		}
	})
}

// ID returns the range's ID.
func (r *Range) ID() rangedesc.RangeID { return r.id }

// Replica returns the latest replica that a store has had, even if it has stopped, or nil.
func (r *Range) Replica(store rangedesc.StoreID) *replica.Replica {
	r.c.mu.Lock()
	defer r.c.mu.Unlock()
	return r.replicas[store]
}

// Now returns the newest descriptor that any replica has applied, and the store that
// leads in the highest term, or zero if none does.
func (r *Range) Now() (desc rangedesc.Descriptor, leader rangedesc.StoreID) {
	r.c.mu.Lock()
	defer r.c.mu.Unlock()
	var term uint64
	for store, member := range r.replicas {
		if s := member.Status(); s.Leader == s.ID && s.Term > term {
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

// Propose makes one try at a command, on the store that Now says leads.
func (r *Range) Propose(ctx context.Context, command []byte) ([]byte, error) {
	_, leader := r.Now()
	if leader == 0 {
		return nil, errors.Newf("%w: %v has no leader", replica.ErrNotLeader, r.id)
	}
	return r.c.Host(leader).Propose(ctx, r.id, command)
}

// Elect has the replica on a store stand for election, as if every follower had timed
// out. It wins only if Raft lets it.
func (r *Range) Elect(store rangedesc.StoreID) {
	r.onEachStore((*raftgroup.Host).ForgetLeader)
	if host := r.c.Host(store); host != nil {
		_ = host.Campaign(context.Background(), r.id) // A store with no running replica just does not stand.
	}
	settle()
}

// Truncate drops every applied entry, so that a replica that lags needs a snapshot. It
// passes over a replica that is in mid-change, or is sending a snapshot.
func (r *Range) Truncate() { r.onEachStore((*raftgroup.Host).TruncateLog) }

func (r *Range) onEachStore(do func(*raftgroup.Host, context.Context, rangedesc.RangeID) error) {
	settle()
	for _, store := range r.c.stores() {
		_ = do(r.c.Host(store), context.Background(), r.id) // It fails where no replica is running.
	}
}
