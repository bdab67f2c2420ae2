package transport

import (
	"sync"
	"time"

	"github.com/rangekit/rangekit/internal/base"
)

// crewLinger is how long a goroutine of a crew may stay without work.
const crewLinger = time.Second

// crew runs each job on a goroutine of its own, and reuses those that have just
// finished: growing a new stack is a tenth of what a small call costs.
type crew struct {
	jobs    chan func() // Nil dismisses a member.
	used    base.Bell
	members sync.WaitGroup
}

func newCrew() *crew { return &crew{jobs: make(chan func()), used: base.NewBell()} }

func (c *crew) run(job func()) {
	select {
	case c.jobs <- job:
	default:
		c.members.Go(func() {
			for ; job != nil; job = <-c.jobs {
				job()
				c.used.Ring()
			}
		})
	}
}

// tend dismisses idle members until stop is closed, and then all of them. By then
// run must have been called for the last time.
func (c *crew) tend(stop <-chan struct{}) {
	defer c.members.Wait()
	defer close(c.jobs)
	for {
		select {
		case <-c.used:
		case <-stop:
			return
		}
		select {
		case <-time.After(crewLinger):
		case <-stop:
			return
		}
		for idle := true; idle; {
			select {
			case c.jobs <- nil:
			default:
				idle = false
			}
		}
	}
}
