package raftgroup

import (
	"slices"

	"go.etcd.io/raft/v3/raftpb"
	"go.etcd.io/raft/v3/tracker"

	"github.com/rangekit/rangekit/rangedesc"
)

// idleTicks of nothing to do put a leader to sleep.
const idleTicks = 3

// sleep lets an idle group neither tick nor send. The Env's word on who is live stands
// in for its heartbeats: a follower sleeps only while its leader's node is live and in
// the incarnation that sent it to sleep.
type sleep struct {
	asleep  bool
	told    bool   // On a leader, its followers were sent to sleep, and only reads have come since.
	noticed bool   // Shelve has found it asleep.
	idle    int    // Ticks since it was woken, or as a leader last had work.
	under   uint64 // On a follower, the incarnation that told it to sleep, or zero.
	silent  int    // Ticks since it last led or heard from a leader.
}

// Asleep reports whether the group needs no ticks.
func (d *Driver) Asleep() bool { return d.sleep.asleep || d.stopped != nil }

// Wake makes the group tick again.
func (d *Driver) Wake() { d.sleep = sleep{silent: d.sleep.silent} }

// hear decides what a message does to sleep.
func (d *Driver) hear(m *Message) {
	t := m.kind()
	acknowledges := d.isLeader() && m.Term == d.hard.Term && isAnswer(t) && !m.Reject
	if acknowledges && (!d.sleep.asleep || d.caughtUp(m.From.ReplicaID)) {
		return
	}
	d.Wake()
	if m.Term >= d.hard.Term && (t == raftpb.MsgApp || t == raftpb.MsgHeartbeat) {
		d.sleep.silent = 0
		d.election = election{}
		if m.Commit == d.last {
			d.sleep.under = m.Sleep
		}
	}
}

func (d *Driver) caughtUp(id rangedesc.ReplicaID) (ok bool) {
	d.followers(func(p *peer, progress tracker.Progress) {
		ok = ok || p.ReplicaID == id && progress.Match == d.last
	})
	return ok
}

func (d *Driver) tickLeaderSleep(rested bool) {
	d.sleep.idle++
	if !rested {
		d.sleep.idle = 0
	}
	// Writes come in runs. Changes do not, and a scatter makes thousands.
	due := d.sleep.idle >= idleTicks || rested && d.conf.Index == d.last
	var self Store
	if due {
		self, _ = d.env.Store(d.self.StoreID)
	}
	d.sleep.asleep = self.Incarnation != 0 && d.maySleep()
	if d.sleep.asleep && !d.sleep.told {
		d.heartbeat(self.Incarnation)
	}
	d.sleep.told = d.sleep.asleep
}

// maySleep reports whether the live replicas have the whole log, and a quorum of them answers. A
// leader that hears no quorum must go on ticking, so that it steps down.
func (d *Driver) maySleep() bool {
	desc := d.state.Desc
	may := d.Leading() && !d.HandingOver() && !desc.Changing() && desc.HasQuorum(d.justHeard)
	may = may && !d.Throttled() // Only the answers to its heartbeats can end that.
	d.followers(func(p *peer, progress tracker.Progress) {
		// What a follower last said of itself must still be true when the leader wakes.
		f := d.describe(p, progress)
		rested := f.Match == d.last && (f.Silent || f.Lag < paceAfter && !f.Stuck && !f.Unproven)
		may = may && !p.pinned && (rested || !d.live(p.Replica))
	})
	return may
}

// justHeard reports whether a replica is live, and has answered within the leader's last idleTicks ticks.
func (d *Driver) justHeard(r rangedesc.Replica) bool {
	p := d.peer(r.ReplicaID)
	return d.live(r) && (p == nil || p.silent < idleTicks) // The one that is no peer is this replica.
}

func (d *Driver) leaderStands() bool {
	leader, known := d.Leader()
	s, _ := d.env.Store(leader.StoreID)
	return known && s.Live && s.Incarnation == d.sleep.under
}

// stranded reports whether the replica has long had no leader, and no live quorum to elect
// one. It then sleeps until a peer comes back, so that an outage does not add to its own cause.
func (d *Driver) stranded() bool {
	const mostTimeout = 4 * electionTicks // With its handicap. So whatever wakes it earns one election.
	if d.sleep.idle <= mostTimeout || d.sleep.silent <= mostTimeout || d.Unapplied() > 0 {
		return false
	}
	self, _ := d.env.Store(d.self.StoreID)
	return self.Incarnation != 0 && !d.state.Desc.HasQuorum(d.live)
}

// PeerChanged says that a node has gone, come back or restarted. It reports whether
// there is now anything to Drain. Only a leader needs to know which, so any other may be given zero.
func (d *Driver) PeerChanged(node rangedesc.NodeID) (work bool) {
	if d.stopped != nil {
		return false
	}
	defer d.haltOnPanic()
	d.sleep.told = false
	d.own.isolated = !d.state.Desc.HasQuorum(d.live)
	d.doubtFollowersOn(node)
	d.election.failures = min(d.election.failures, 1) // The next may well succeed.
	switch {
	case d.leader == 0 && d.hard.Vote == uint64(d.self.ReplicaID) && !d.own.isolated:
		// It probably led last, so after a restart it alone need not wait its turn.
		d.election.hurry()
	case !d.sleep.asleep:
		return false
	case d.isLeader():
		returned := slices.ContainsFunc(d.peers, func(p peer) bool { return p.NodeID == node && d.live(p.Replica) })
		if !returned && !d.own.isolated {
			return false
		}
	case d.leaderStands() || d.stranded():
		return false
	default:
		// An unticked follower would go on refusing votes out of loyalty.
		d.forgetLeader()
	}
	d.Wake()
	return true
}
