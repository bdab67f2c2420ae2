package group

import (
	"github.com/rangekit/rangekit/internal/wire"
	"github.com/rangekit/rangekit/rangedesc"
)

// handOver is a change of leader that costs no election timeout and leaves no
// write in doubt. The leader stops proposing and applies its whole log before
// it invites the target. The target applies what is committed before it
// accepts, since Raft ignores the invitation while a conf change is unapplied.
type handOver struct {
	to      rangedesc.ReplicaID
	ticks   int
	invited bool

	invitation *wire.RaftMessage // On the target.
}

// HandOver starts to pass the leadership on. It gives up after an election timeout.
func (g *Group) HandOver(to rangedesc.ReplicaID) {
	g.Wake()
	g.abortHandOver()
	g.handOver = handOver{to: to}
}

// HandingOver reports whether proposals must wait.
func (g *Group) HandingOver() bool { return g.handOver.to != 0 }

func (g *Group) abortHandOver() {
	if g.HandingOver() {
		g.handOver.to = 0
		g.node.TransferLeader(uint64(g.self.ReplicaID))
	}
}

func (g *Group) advanceHandOver() {
	h := &g.handOver
	if h.to != 0 && !h.invited && g.applied.Index == g.last {
		h.invited = true
		g.tellCommit(g.peer(h.to)) // It may not know that it has become a voter.
		g.node.TransferLeader(uint64(h.to))
	}
	if m := h.invitation; m != nil && g.applied.Index == g.hard.Commit {
		h.invitation = nil
		g.step(m)
	}
}

func (g *Group) tickHandOver() {
	if g.handOver.ticks++; g.handOver.ticks >= electionTicks {
		g.abortHandOver()
	}
}
