package group

import (
	"math"

	"github.com/rangekit/rangekit/internal/wire"
	"github.com/rangekit/rangekit/rangedesc"
)

// A probe asks a follower for its term, and nothing else. A leader that has its
// own term back from a quorum was still the leader when it sent the probe, which
// is all that Raft's ReadIndex shows with heartbeats. Doing it beside Raft costs
// no allocation, and wakes no follower.

// Probe asks every follower for an answer now, and returns the probe's number.
// The group must be drained.
func (g *Group) Probe() uint64 {
	g.probes++
	g.sleep.asleep = false // Only until the next tick, if it is answered.
	g.sendProbe()
	return g.probes
}

// sendProbe sends the last probe to those that have not answered it.
func (g *Group) sendProbe() {
	for i := range g.peers {
		if p := &g.peers[i]; p.probed < g.probes && p.reachable() {
			m := g.message(p.Replica, 0, g.hard.Term)
			m.Probe = g.probes
			g.host.Send(m)
		}
	}
}

// rouse wakes a leader that sleeps in the belief that this follower does. One that
// cannot campaign has no other way to. No follower wakes, and no answer counts.
func (g *Group) rouse() {
	for _, p := range g.peers {
		m := g.message(p.Replica, 0, g.hard.Term)
		m.Probe = math.MaxUint64
		g.host.Send(m)
	}
}

// Confirmed reports whether a quorum has answered a probe of this term.
func (g *Group) Confirmed(probe uint64) bool {
	return g.desc.HasQuorum(func(r rangedesc.Replica) bool {
		p := g.peer(r.ReplicaID)
		return p == nil || p.probed >= probe
	})
}

// StepProbe takes a probe or its answer, which has passed Validate. It reports
// whether that has left the group anything to do.
func (g *Group) StepProbe(m *wire.RaftMessage) bool {
	if !m.Answer {
		// A higher term that is not yet drained has not been told to anyone either.
		answer := g.message(m.From, 0, max(g.hard.Term, m.Term))
		answer.Probe, answer.Answer, answer.LogTerm = m.Probe, true, m.Term
		if g.host.Send(answer); g.isLeader() {
			g.Wake()
		}
		return g.isLeader()
	}
	p := g.peer(m.From.ReplicaID)
	switch {
	case p == nil || !g.isLeader() || m.LogTerm != g.hard.Term || m.Probe > g.probes:
		return false
	case m.Term > g.hard.Term:
		g.Wake() // Its next heartbeat will depose it.
	default:
		p.probed = max(p.probed, m.Probe)
		p.answers++
	}
	return true
}
