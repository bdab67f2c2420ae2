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

	// Lag shows only once it has built up, and by then a fast leader may have given a slow
	// follower minutes of work. So the log also stays within a window of what the follower has
	// applied: the entries that would take it windowTime, and at least leastWindow, since what
	// it last said is a few entries out of date.
	windowTime  = time.Second
	leastWindow = 4
)

// standing is what a leader has learnt in its term of how well one follower keeps up.
type standing struct {
	// As the follower last said. applied is zero if it has not, or cannot.
	applied  uint64
	applyLag time.Duration
	stuck    bool
	isolated bool
	window   uint64 // Zero if it has not said how fast it applies.

	silent  int     // Ticks since its last answer.
	filled  bool    // It has acknowledged part of the log.
	missing backlog // The committed entries that it has not acknowledged.
	behind  bool    // At the last tick, those were old or it was cut off from them.
	owed    uint64  // It is unproven until it has applied this far.

	// credit is the entries that it has just applied, less the cost of those added since. It is
	// negative if they were added on another follower's credit. Its next progress pays for them
	// too, so that followers which report in turn do not each earn the leader half their rate.
	// What that leaves unpaid is forgiven, so one that the quorum comes to need stops no writes.
	credit int64
}

// hear takes what an answer says of its sender.
func (s *standing) hear(m *Message) {
	s.silent = 0
	s.isolated = m.Isolated
	if m.Applied == 0 || m.Applied < s.applied {
		return
	}
	if m.Applied > s.applied && s.applied != 0 {
		earned := int64(m.Applied - s.applied)
		s.credit = max(min(s.credit, entryCost-1)+earned, 0)
	}
	s.applied = m.Applied
	s.applyLag = m.Lag
	s.stuck = m.Stuck
	if m.EntryTime > 0 {
		s.window = max(uint64(windowTime/m.EntryTime), leastWindow)
	}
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

// answering reports whether what it last said of itself is recent.
func (s *standing) answering() bool { return s.silent <= electionTicks }

// full reports whether a log that ends at last fills its window.
func (s *standing) full(last uint64) bool { return s.window != 0 && last >= s.applied+s.window }

// asksToSlow reports whether it is too slow for the log, and can end that by catching up.
func (s *standing) asksToSlow(last uint64) bool {
	return s.answering() && !s.stuck && (s.lagging() || s.full(last))
}

// allowsEntry reports whether, for its part, the leader may add an entry after last. One that
// could not take over has no say, or it would outvote the slow follower that could.
func (s *standing) allowsEntry(last uint64) bool {
	if !s.answering() || s.stuck || s.behind || s.full(last) {
		return false
	}
	return !s.lagging() || s.credit >= entryCost
}

func (s *standing) chargeEntry() { s.credit -= entryCost }
