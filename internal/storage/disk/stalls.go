package disk

import (
	"sync"
	"time"
)

// Stalls sums up the times that writes have waited for flushes or compactions.
type Stalls struct {
	Count int64
	Time  time.Duration // With that of the stall under way.
}

// stallTimer keeps a disk's Stalls. Stalls that overlap count as one. It is for any goroutine.
type stallTimer struct {
	mu      sync.Mutex
	total   Stalls    // Its Time leaves out the stall under way.
	waiting int       // How many calls of begin have had no end.
	since   time.Time // When waiting last rose from zero.
}

func (s *stallTimer) begin() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.waiting == 0 {
		s.total.Count++
		s.since = time.Now()
	}
	s.waiting++
}

func (s *stallTimer) end() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.waiting--
	if s.waiting == 0 {
		s.total.Time += time.Since(s.since)
	}
}

// Stalls returns those since the disk was opened, whether Pebble or throttle held the writes.
// It never waits for the disk.
func (d *Disk) Stalls() Stalls {
	s := &d.stalls
	s.mu.Lock()
	defer s.mu.Unlock()
	total := s.total
	if s.waiting > 0 {
		total.Time += time.Since(s.since)
	}
	return total
}
