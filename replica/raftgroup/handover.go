package raftgroup

import "github.com/rangekit/rangekit/rangedesc"

// handOver is a change of leader that costs no election timeout and leaves no
// write in doubt. The leader stops proposing and applies its whole log before
// it invites the target. The target applies what is committed before it
// accepts, since Raft ignores the invitation while a conf change is unapplied.
type handOver struct {
	// On the leader:
	to      rangedesc.ReplicaID // Zero if there is none.
	ticks   int                 // Since it began.
	invited bool

	// On the target:
	invitation *Message
}

// startHandOver starts to pass the leadership on. It gives up after an election timeout.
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
		d.node.TransferLeader(uint64(d.self.ReplicaID))
	}
}

// advanceHandOver sends or accepts the invitation if it is time, and reports whether it did.
func (d *Driver) advanceHandOver() bool {
	switch h := &d.handOver; {
	case h.to != 0 && !h.invited && d.applied.Index == d.last:
		h.invited = true
		d.tellCommit(d.peer(h.to)) // It may not know that it has become a voter.
		d.node.TransferLeader(uint64(h.to))
	case h.invitation != nil && d.applied.Index == d.hard.Commit:
		d.step(h.invitation.toRaft())
		h.invitation = nil
	default:
		return false
	}
	return true
}

func (d *Driver) tickHandOver() {
	d.handOver.ticks++
	if d.handOver.ticks >= electionTicks {
		d.abortHandOver()
	}
}
