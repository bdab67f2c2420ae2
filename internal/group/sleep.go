package group

import (
	"go.etcd.io/raft/v3/raftpb"
	"go.etcd.io/raft/v3/tracker"

	"github.com/rangekit/rangekit/internal/wire"
	"github.com/rangekit/rangekit/rangedesc"
)

// idleTicks of nothing to do put a leader to sleep.
const idleTicks = 3

// sleep lets an idle group neither tick nor send. The heartbeats between nodes
// stand in for its own: a follower sleeps only while its leader's node is live
// and in the incarnation that sent it to sleep.
type sleep struct {
	asleep bool
	told   bool   // On a leader, its followers were sent to sleep, and only reads have come since.
	idle   int    // On a leader, ticks since it last had work.
	under  uint64 // On a follower, the incarnation that told it to sleep, or zero.
	silent int    // Ticks since it last led or heard from a leader.
}

// Asleep reports whether the group needs no ticks.
func (g *Group) Asleep() bool { return g.sleep.asleep }

// Silent returns for how many ticks the replica has been without a leader.
func (g *Group) Silent() int { return g.sleep.silent }

// Wake makes the group tick again.
func (g *Group) Wake() { g.sleep = sleep{silent: g.sleep.silent} }

// hear decides what a message does to sleep.
func (g *Group) hear(m *wire.RaftMessage) {
	t := raftpb.MessageType(m.Type)
	if g.isLeader() && m.Term == g.hard.Term && isAnswer(t) && !m.Reject && (!g.sleep.asleep || g.caughtUp(m.From.ReplicaID)) {
		return
	}
	g.Wake()
	if m.Term >= g.hard.Term && (t == raftpb.MsgApp || t == raftpb.MsgHeartbeat) {
		g.sleep.silent = 0
		if m.Commit == g.last {
			g.sleep.under = m.Sleep
		}
	}
}

func (g *Group) caughtUp(id rangedesc.ReplicaID) (ok bool) {
	g.followers(func(p *peer, pr tracker.Progress) { ok = ok || p.ReplicaID == id && pr.Match == g.last })
	return ok
}

// Load is the store's side of a replica, at a tick.
type Load struct {
	Busy   bool   // It must not sleep.
	Bytes  int64  // The range's size, which decides how much log is worth keeping.
	Stored uint64 // The applied index on the disk. A restart needs the log after it.
}

// Tick advances the group's clock, and may put it to sleep. It returns the
// followers that need a snapshot and have none on its way.
func (g *Group) Tick(load Load, keep Retention) (behind []rangedesc.Replica) {
	rested := !load.Busy && g.applied.Index == g.last
	if g.isLeader() {
		g.sleep.silent = 0
		g.tickHandOver()
		if !g.Confirmed(g.probes) && load.Busy {
			g.sendProbe()
		}
		behind = g.survey(load.Bytes, keep)
		if g.sleep.idle++; !rested {
			g.sleep.idle = 0
		}
		// Writes come in runs. Changes do not, and a scatter makes thousands.
		due := g.sleep.idle >= idleTicks || rested && g.conf.Index == g.last
		if g.sleep.asleep = due && g.maySleep(); g.sleep.asleep && !g.sleep.told {
			incarnation, _ := g.host.Live(g.self)
			g.heartbeat(incarnation)
		}
		g.sleep.told = g.sleep.asleep
	} else {
		g.sleep.asleep = rested && g.sleep.under != 0 && g.leaderStands()
		// A replica that cannot campaign would name its lost leader for ever.
		if g.sleep.silent++; g.sleep.silent == 2*electionTicks {
			_ = g.node.ForgetLeader() // It cannot fail.
		}
		if g.sleep.silent%electionTicks == 0 {
			g.rouse()
		}
	}
	g.truncate(load.Stored, keep)
	if !g.sleep.asleep {
		g.node.Tick()
	}
	return behind
}

// maySleep reports whether the live replicas are a quorum and have the whole log.
func (g *Group) maySleep() bool {
	may := g.Leading() && !g.HandingOver() && !g.desc.Changing() && g.desc.HasQuorum(g.live)
	g.followers(func(p *peer, pr tracker.Progress) {
		may = may && p.pin == 0 && (pr.Match == g.last || !g.live(p.Replica))
	})
	return may
}

func (g *Group) live(r rangedesc.Replica) bool {
	_, live := g.host.Live(r)
	return live
}

func (g *Group) leaderStands() bool {
	leader, known := g.LeaderReplica()
	incarnation, live := g.host.Live(leader)
	return known && live && incarnation == g.sleep.under
}

// PeerChanged tells the group that a node has gone, come back or restarted. It
// reports whether that has given the group work.
func (g *Group) PeerChanged(node rangedesc.NodeID) bool {
	g.sleep.told = false
	switch {
	case g.leader == 0 && g.hard.Vote == uint64(g.self.ReplicaID) && g.desc.HasQuorum(g.live):
		// It probably led last, so after a restart it alone need not wait its turn.
		g.Campaign()
	case !g.sleep.asleep:
		return false
	case g.isLeader():
		wake := !g.desc.HasQuorum(g.live)
		for _, p := range g.peers {
			wake = wake || p.NodeID == node && g.live(p.Replica)
		}
		if !wake {
			return false
		}
	case g.leaderStands():
		return false
	default:
		// An unticked follower would go on refusing votes out of loyalty.
		_ = g.node.ForgetLeader() // It cannot fail.
	}
	g.Wake()
	return true
}
