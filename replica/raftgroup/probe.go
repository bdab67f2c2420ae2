package raftgroup

import (
	"math"

	"go.etcd.io/raft/v3/tracker"

	"github.com/rangekit/rangekit/rangedesc"
)

// A probe asks a follower for its term, and nothing else. A leader that has its
// own term back from a quorum was still the leader when it sent the probe, which
// is all that Raft's ReadIndex shows with heartbeats. Doing it beside Raft costs
// no allocation, and wakes no follower.

// Read is a linearizable read that has begun.
type Read struct {
	// Index is how far the data must be applied for the read to see every write that
	// was acknowledged before it began.
	Index uint64

	term, probe uint64
}

// StartRead asks the followers to confirm the leadership. It returns false unless
// the replica is Leading. One Read may stand for any number of reads that began before it.
func (d *Driver) StartRead() (Read, bool) {
	if d.stepped {
		d.Drain()
	}
	if !d.Leading() {
		return Read{}, false
	}
	return Read{Index: d.hard.Commit, term: d.hard.Term, probe: d.probe()}, true
}

// Confirmed reports whether a quorum has confirmed that this replica led when r began.
func (d *Driver) Confirmed(r Read) bool { return !d.Lost(r) && d.answered(r.probe) }

// Lost reports whether r can no longer be served here.
func (d *Driver) Lost(r Read) bool { return !d.Leading() || d.hard.Term != r.term }

// ShareCommit has a leader tell the follower on a store of the commit index now, since reads wait
// there to apply that far. Otherwise it would hear with the next append or heartbeat.
func (d *Driver) ShareCommit(store rangedesc.StoreID) {
	if d.stepped {
		d.Drain()
	}
	if !d.Leading() {
		return
	}
	defer d.haltOnPanic()
	d.followers(func(p *peer, progress tracker.Progress) {
		// If it has not been sent those entries, it will hear along with them.
		if p.StoreID == store && p.applied < d.hard.Commit && progress.Next > d.hard.Commit {
			d.tellCommit(p)
		}
	})
}

// probe asks every follower for an answer now, and returns the probe's number.
func (d *Driver) probe() uint64 {
	d.probes++
	d.sleep.asleep = false // Only until the next tick, if it is answered.
	d.sendProbe()
	return d.probes
}

// sendProbe sends the last probe to those that have not answered it.
func (d *Driver) sendProbe() {
	for i := range d.peers {
		if p := &d.peers[i]; p.probed < d.probes && p.reachable() {
			m := d.message(p.Replica, 0)
			m.Probe = d.probes
			d.env.Send(m)
		}
	}
}

// wakeLeader wakes a leader that sleeps in the belief that this follower does, before the
// follower gives it up. No follower wakes, and no answer counts.
func (d *Driver) wakeLeader() {
	for _, p := range d.peers {
		if d.live(p.Replica) {
			m := d.message(p.Replica, 0)
			m.Probe = math.MaxUint64
			d.env.Send(m)
		}
	}
}

// answered reports whether a quorum has answered a probe.
func (d *Driver) answered(probe uint64) bool {
	return d.state.Desc.HasQuorum(func(r rangedesc.Replica) bool {
		p := d.peer(r.ReplicaID)
		return p == nil || p.probed >= probe // The one that is no peer is this replica.
	})
}

// stepProbe takes a probe or its answer, and reports whether that has left anything to do.
func (d *Driver) stepProbe(m *Message) bool {
	if !m.Answer {
		return d.answerProbe(m)
	}
	p := d.peer(m.From.ReplicaID)
	switch {
	case p == nil || !d.isLeader() || m.LogTerm != d.hard.Term || m.Probe > d.probes:
		return false
	case m.Term > d.hard.Term:
		d.Wake() // Its next heartbeat will depose it.
	default:
		p.probed = max(p.probed, m.Probe)
		p.answers++
		p.hear(m)
	}
	return true
}

func (d *Driver) answerProbe(m *Message) (woken bool) {
	answer := d.message(m.From, 0)
	answer.Probe, answer.Answer = m.Probe, true
	answer.LogTerm = m.Term
	// A higher term that is not yet drained has not been told to anyone either.
	answer.Term = max(d.hard.Term, m.Term)
	d.addCondition(answer)
	d.env.Send(answer)
	if d.isLeader() {
		d.Wake()
	}
	return d.isLeader()
}
