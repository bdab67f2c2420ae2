package group

import (
	"go.etcd.io/raft/v3/tracker"

	"github.com/rangekit/rangekit/rangedesc"
)

// Retention says how much log is kept.
type Retention struct {
	// For a follower that does not answer, the log grows to the range's size,
	// within these bounds. For one that does, it grows to at least MaxBytes.
	// Beyond that, a snapshot is the cheaper way to catch up.
	MinBytes, MaxBytes int64
	// Entries are dropped this many at a time, or sooner if they are large or the range sleeps.
	Entries uint64
}

// DefaultRetention is the retention outside tests.
func DefaultRetention() Retention {
	return Retention{MinBytes: 4 << 20, MaxBytes: 64 << 20, Entries: 256}
}

// survey sets the floor, which followers take from the leader so that each of
// them could catch the others up. It returns those that the log cannot reach.
func (g *Group) survey(size int64, keep Retention) (behind []rangedesc.Replica) {
	floor := g.applied.Index
	g.followers(func(p *peer, pr tracker.Progress) {
		p.silent++
		answering := p.answers > 0 && p.silent <= electionTicks
		limit := min(max(size, keep.MinBytes), keep.MaxBytes)
		if answering {
			limit = max(size, keep.MaxBytes)
		}
		switch {
		case p.pin != 0:
			floor = min(floor, p.pin)
		case p.Type == rangedesc.Learner: // Its change has a deadline, and sends its snapshot.
			floor = min(floor, pr.Match)
		case answering && pr.Next <= g.log.Truncated():
			behind = append(behind, p.Replica)
		case g.log.Bytes() < limit:
			floor = min(floor, pr.Match)
		}
	})
	g.floor = floor
	return behind
}

func (g *Group) truncate(stored uint64, keep Retention) {
	to, from := min(g.floor, stored), g.log.Truncated()
	if to <= from {
		return
	}
	const largeBytes = 1 << 20
	if to-from >= keep.Entries || g.log.Bytes() >= largeBytes || g.sleep.asleep {
		g.log.Truncate(g.host.Batch(), to)
	}
}

// Pin keeps the log after index for a snapshot to a follower.
func (g *Group) Pin(id rangedesc.ReplicaID, index uint64) {
	if p := g.peer(id); p != nil {
		p.pin = index
	}
}

// Unpin ends a Pin.
func (g *Group) Unpin(id rangedesc.ReplicaID) {
	if p := g.peer(id); p != nil {
		p.pin = 0
	}
}

// Pins returns how many snapshots hold the log.
func (g *Group) Pins() (n int) {
	for _, p := range g.peers {
		if p.pin != 0 {
			n++
		}
	}
	return n
}
