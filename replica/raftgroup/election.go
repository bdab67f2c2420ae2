package raftgroup

import (
	"math/rand/v2"

	"go.etcd.io/raft/v3/raftpb"
)

// mostBackoff is the most by which failed elections multiply the wait for the next.
const mostBackoff = 3

// election is a follower's election timer. The driver keeps it in Raft's place, since
// Raft's knows no backoff. When elections fail because stores are overloaded, more of them
// would keep the stores so.
type election struct {
	waited   int // Ticks since a leader was heard, a vote was given or an election began.
	timeout  int // Drawn when it is first needed in each wait.
	failures int // Elections begun since a leader was last known.
	// yielded says that it has granted a pre-vote to a replica with a lower ID since its own
	// election began. It then gives its own up, since two that went on would split the vote.
	yielded bool
}

func (e *election) restart() { e.waited, e.timeout = 0, 0 }

// hurry makes an election due at the next tick.
func (e *election) hurry() { *e = election{timeout: 1} }

// tick reports whether an election is due. With handicap, other replicas get their turn first.
func (e *election) tick(handicap bool) (due bool) {
	e.waited++
	if e.timeout == 0 {
		e.timeout = electionTicks + rand.IntN(electionTicks)
	}
	backoff := min(1+e.failures/2, mostBackoff)
	if handicap {
		backoff = max(backoff, 2)
	}
	return e.waited >= e.timeout*backoff
}

func (e *election) begin() {
	e.restart()
	e.failures++
	e.yielded = false
}

// Electing reports whether the replica began an election in the last second, and knows
// of no leader yet.
func (d *Driver) Electing() bool {
	return d.stopped == nil && d.election.failures > 0 && d.election.waited < electionTicks
}

// Leaderless reports whether the replica knows of no leader.
func (d *Driver) Leaderless() bool { return d.leader == 0 }

// Hurry makes a follower's election due at the next tick, unless it hears from a leader first. Unlike
// Campaign, it keeps to Load.NoElection.
func (d *Driver) Hurry() { d.election.hurry() }

// RepeatVote tells the candidate that this replica has voted for so again. It is for a driver
// that has replaced an uninitialised one, whose answer may not have been sent.
func (d *Driver) RepeatVote() {
	if d.stopped == nil && d.hard.Vote != 0 && d.hard.Vote != uint64(d.self.ReplicaID) {
		d.afterSync([]*raftpb.Message{{Type: raftpb.MsgVoteResp.Enum(), To: new(d.hard.Vote), Term: new(d.hard.Term)}})
	}
}
