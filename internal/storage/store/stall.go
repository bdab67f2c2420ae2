package store

import (
	"fmt"
	"time"

	"github.com/rangekit/rangekit/internal/storage/apply"
	"github.com/rangekit/rangekit/replica/raftgroup"
)

const (
	// A replica is stuck once one command has taken stuckAfter. So are queries that have.
	stuckAfter = 3 * time.Second
	// It is also stuck once a flush has taken flushStuckAfter. One may have to queue for seconds.
	flushStuckAfter = 8 * time.Second
)

// stall times a replica's jobs, to tell when it is stuck. It counts in ticks, so that a
// pause of the whole process does not count. The loop owns it.
type stall struct {
	run      *apply.Range // That of the run of commands under way, or nil.
	commands int64        // Its count at the last tick.

	command, flush time.Duration // How long each has taken so far.
}

func (s *stall) startRun(r *apply.Range) { s.run, s.commands = r, r.Commands.Load() }

func (s *stall) endRun() { s.run, s.command = nil, 0 }

func (s *stall) endFlush() { s.flush = 0 }

func (s *stall) tick(flushing bool) {
	if flushing {
		s.flush += raftgroup.Tick
	}
	if s.run == nil {
		return
	}
	if now := s.run.Commands.Load(); now != s.commands {
		s.commands, s.command = now, 0
	}
	s.command += raftgroup.Tick
}

func (s *stall) stuck() bool { return s.command >= stuckAfter || s.flush >= flushStuckAfter }

// stuckFor reports whether it is stuck, and its job has taken at least d.
func (s *stall) stuckFor(d time.Duration) bool { return s.stuck() && max(s.command, s.flush) >= d }

// String says what is stuck, or is empty.
func (s stall) String() string {
	switch {
	case s.command >= stuckAfter:
		return fmt.Sprintf("Apply has not returned for %v", s.command.Truncate(time.Second))
	case s.stuck():
		return fmt.Sprintf("a write to the disk has not ended for %v", s.flush.Truncate(time.Second))
	default:
		return ""
	}
}
