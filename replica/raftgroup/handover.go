package raftgroup

import (
	"math/rand/v2"
	"slices"

	"go.etcd.io/raft/v3/tracker"

	"github.com/rangekit/rangekit/rangedesc"
	"github.com/rangekit/rangekit/replica"
)

// handOver is a change of leader that costs no election timeout and leaves no
// write in doubt. The leader stops proposing. It invites the target once it has applied
// its whole log, and the target has no backlog. The target applies what is committed before it
// accepts, since Raft ignores the invitation while a conf change is unapplied.
//
// A target that accepts deposes the leader whether or not it wins. So one that is isolated from
// a quorum declines, and a leader that has heard of its isolation does not ask.
type handOver struct {
	// On the leader:
	to      rangedesc.ReplicaID // Zero if there is none.
	ticks   int                 // Since it began, or since the invitation.
	invited bool
	overdue int // Ticks for which the leader has been behind while a follower was not.

	// On the target:
	invitation *Message
}

// startHandOver starts to pass the leadership on. It gives up if a step takes seconds.
func (d *Driver) startHandOver(to rangedesc.ReplicaID) {
	d.Wake()
	d.abortHandOver()
	d.handOver = handOver{to: to}
}

// HandingOver reports whether the leader is passing its leadership on. Proposals
// should wait: in a moment they can go to the new leader, or again to this one.
func (d *Driver) HandingOver() bool { return d.handOver.to != 0 }

func (d *Driver) abortHandOver() {
	if d.HandingOver() {
		d.handOver.to = 0
		d.raft().TransferLeader(uint64(d.self.ReplicaID))
	}
}

// advanceHandOver sends or accepts the invitation if it is time, and reports whether it did.
func (d *Driver) advanceHandOver() bool {
	switch h := &d.handOver; {
	case h.to != 0 && !h.invited && d.readyToInvite():
		h.invited = true
		h.ticks = 0
		d.tellCommit(d.peer(h.to)) // It may not know that it has become a voter.
		d.raft().TransferLeader(uint64(h.to))
	case h.invitation != nil && d.applied.Index == d.hard.Commit:
		if d.state.Desc.HasQuorum(d.live) {
			d.step(h.invitation.toRaft())
		}
		h.invitation = nil
	default:
		return false
	}
	return true
}

// readyToInvite does not wait for a leader that is behind or stuck to apply its log.
func (d *Driver) readyToInvite() bool {
	target, own := d.peer(d.handOver.to), d.Condition()
	ailing := own.Stuck || own.Lag >= replica.BehindAfter
	return (ailing || d.applied.Index == d.last) && (target == nil || target.applyLag < Tick)
}

func (d *Driver) tickHandOver() {
	h := &d.handOver
	h.ticks++
	expired := h.invited && h.ticks >= electionTicks || h.ticks >= 2*electionTicks
	if d.HandingOver() && (expired || d.isolated(h.to)) {
		d.abortHandOver()
		return // So that writes have a tick in which to go on.
	}
	d.abdicateIfAiling()
}

// abdicateIfAiling starts a hand-over if the leader is unwell and a follower is not. One
// that is only behind waits a second, since a long command leaves all replicas so in turn.
// It overrules a hand-over to a replica that could not take over, which an operation may keep asking for.
func (d *Driver) abdicateIfAiling() {
	health := d.judge(d.self, d.Condition())
	var heirs []rangedesc.ReplicaID
	if health >= replica.Behind {
		heirs = d.heirs()
	}
	if len(heirs) == 0 || slices.Contains(heirs, d.handOver.to) {
		d.handOver.overdue = 0
		return
	}
	d.handOver.overdue++
	if health == replica.Unfit || d.handOver.overdue >= electionTicks {
		d.startHandOver(heirs[rand.IntN(len(heirs))])
	}
}

// heirs returns the voters that could take over at once.
func (d *Driver) heirs() (heirs []rangedesc.ReplicaID) {
	d.followers(func(p *peer, progress tracker.Progress) {
		if p.Type.VotesAfter() && !p.lagging() && !p.isolated && d.judge(p.Replica, d.describe(p, progress)) == replica.CaughtUp {
			heirs = append(heirs, p.ReplicaID)
		}
	})
	return heirs
}

// isolated reports whether a follower last said that it reaches no quorum.
func (d *Driver) isolated(id rangedesc.ReplicaID) bool {
	p := d.peer(id)
	return p != nil && p.isolated
}
