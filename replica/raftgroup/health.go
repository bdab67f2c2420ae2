package raftgroup

import (
	"slices"
	"time"

	"go.etcd.io/raft/v3/tracker"

	"github.com/rangekit/rangekit/rangedesc"
	"github.com/rangekit/rangekit/replica"
)

// condition is how well a replica keeps up with its own log.
type condition struct {
	unapplied backlog
	stuck     bool          // As its owner said at the last tick.
	isolated  bool          // The replicas that it finds live are no quorum, so it could not win an election.
	entryTime time.Duration // How long recent entries took to apply. Zero if its owner does not say.
}

// NoteApplyTime says how long the state machine took over the n entries that it has just applied.
// It is optional, and lets a leader keep to a slow follower's pace before any lag builds up.
func (d *Driver) NoteApplyTime(n int, took time.Duration) {
	if n == 0 {
		return
	}
	// Entries differ in size, so a slow one is believed at once and a quick one by degrees.
	each := min(took/time.Duration(n), windowTime/leastWindow)
	d.own.entryTime = max(each, d.own.entryTime*7/8, 1) // Zero would say that it is unknown.
}

// Condition describes this replica as it describes itself to its leader.
func (d *Driver) Condition() replica.Follower {
	return replica.Follower{Match: d.last, Lag: d.own.unapplied.age(d.applied.Index), Stuck: d.own.stuck}
}

// addCondition puts this replica's condition into an answer.
func (d *Driver) addCondition(answer *Message) {
	own := d.Condition()
	answer.Applied = d.applied.Index
	answer.Lag = own.Lag
	answer.Stuck = own.Stuck
	answer.Isolated = d.own.isolated
	answer.EntryTime = d.own.entryTime
}

// Progress returns a leader's view of its group. It has no followers on any other replica.
func (d *Driver) Progress() replica.Progress {
	all := replica.Progress{Commit: d.hard.Commit, Followers: map[rangedesc.ReplicaID]replica.Follower{}}
	if d.stopped == nil && d.isLeader() {
		d.followers(func(p *peer, progress tracker.Progress) { all.Followers[p.ReplicaID] = d.describe(p, progress) })
	}
	return all
}

func (d *Driver) describe(p *peer, progress tracker.Progress) replica.Follower {
	f := p.follower(progress.Match)
	f.Answers = p.answers
	f.NeedsSnapshot = progress.Next <= d.log.Truncated()
	return f
}

// doubtFollowersOn has a leader take a node's replicas for unproven until they have applied what
// is committed. They may have restarted, and then they time their backlogs from nothing.
func (d *Driver) doubtFollowersOn(node rangedesc.NodeID) {
	for i := range d.peers {
		if p := &d.peers[i]; p.NodeID == node && d.isLeader() {
			p.owed = d.hard.Commit
		}
	}
}

func (d *Driver) judge(r rangedesc.Replica, f replica.Follower) replica.Health {
	s, _ := d.env.Store(r.StoreID)
	health, _ := replica.Judge(f, s.Store)
	return health
}

// Throttled reports whether a leader should hold new writes back, so that a quorum stays
// within about a second of having applied its log. Any follower of that quorum could then
// take over, or vote for the other half of a split, without a long wait.
//
// Writes go on meanwhile at the rate at which the followers apply them, or at half of it
// while those lag.
func (d *Driver) Throttled() bool {
	if !d.Leading() || !slices.ContainsFunc(d.peers, func(p peer) bool { return p.asksToSlow(d.last) }) {
		return false
	}
	return !d.state.Desc.HasQuorum(func(r rangedesc.Replica) bool {
		p := d.peer(r.ReplicaID)
		return p == nil || p.allowsEntry(d.last) // The one that is no peer is this replica.
	})
}
