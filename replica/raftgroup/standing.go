package raftgroup

import (
	"time"

	"github.com/rangekit/rangekit/replica"
)

const (
	// paceAfter is the lag from which a follower has its leader slow down for it. It
	// is half of the second that is aimed at, since word of it comes with heartbeats.
	paceAfter = 500 * time.Millisecond
	// Such a follower must apply entryCost entries for each that the leader adds.
	entryCost = 2
)

// standing is what a leader has learnt in its term of how well one follower keeps up.
type standing struct {
	// As the follower last said. applied is zero if it has not, or cannot.
	applied  uint64
	applyLag time.Duration
	stuck    bool

	silent  int     // Ticks since its last answer.
	filled  bool    // It has acknowledged part of the log.
	missing backlog // The committed entries that it has not acknowledged.
	behind  bool    // At the last tick, those were old or it was cut off from them.
	owed    uint64  // It is unproven until it has applied this far.
	credit  uint64  // Entries that it has just applied, less the cost of those added since.
}

// hear takes what an answer says of its sender.
func (s *standing) hear(m *Message) {
	s.silent = 0
	if m.Applied == 0 || m.Applied < s.applied {
		return
	}
	if m.Applied > s.applied && s.applied != 0 {
		s.credit = min(s.credit, entryCost-1) + m.Applied - s.applied
	}
	s.applied = m.Applied
	s.applyLag = m.Lag
	s.stuck = m.Stuck
}

// tick is told whether the follower is cut off from the log: not live, or in need of a snapshot.
func (s *standing) tick(match, commit uint64, cutOff bool) {
	s.silent++
	s.missing.note(match, commit)
	s.behind = cutOff || s.missing.age(match) >= replica.BehindAfter
	if s.behind {
		s.owed = commit
	}
}

// follower describes it for replica.Judge.
func (s *standing) follower(match uint64) replica.Follower {
	applied := s.applied
	if applied == 0 {
		applied = match
	}
	return replica.Follower{
		Match:    match,
		Lag:      max(s.applyLag, s.missing.age(match)),
		Silent:   s.silent > 2*electionTicks,
		Stuck:    s.stuck,
		Unproven: !s.filled || applied < s.owed,
	}
}

// lagging reports whether slower writes would help it. They would not help one that is stuck.
func (s *standing) lagging() bool { return s.applyLag >= paceAfter && !s.stuck }

// allowsEntry reports whether, for its part, the leader may add an entry. One that is stuck
// cannot stand in for one that lags, since it could not take over.
func (s *standing) allowsEntry() bool {
	return s.silent <= electionTicks && !s.behind && !s.stuck && (!s.lagging() || s.credit >= entryCost)
}

func (s *standing) chargeEntry() { s.credit -= min(s.credit, entryCost) }
