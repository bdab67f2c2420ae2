package raftgroup

import (
	"slices"
	"time"
)

// maxMarks bounds a backlog. Past it, new entries count as being as old as the last mark.
const maxMarks = 64

// backlog knows how long committed entries have been waiting to be applied, or to reach
// a follower. It is empty, and reads no clock, while none is.
type backlog struct{ marks []mark }

// mark says that the entries up to index had committed by a time.
type mark struct {
	index uint64
	at    time.Time
}

// note is called at each tick, with the last entry that is dealt with.
func (b *backlog) note(done, commit uint64) {
	b.marks = slices.DeleteFunc(b.marks, func(m mark) bool { return m.index <= done })
	switch n := len(b.marks); {
	case commit <= done || n > 0 && commit <= b.marks[n-1].index:
	case n == maxMarks:
		b.marks[n-1].index = commit
	default:
		b.marks = append(b.marks, mark{index: commit, at: time.Now()})
	}
}

// age returns how long the entry after done has waited, to within a tick.
func (b *backlog) age(done uint64) time.Duration {
	for _, m := range b.marks {
		if m.index > done {
			return time.Since(m.at)
		}
	}
	return 0
}
