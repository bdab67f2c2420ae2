package base

import "time"

// Lateness is how late a goroutine has lately been for its timer. On a machine that is
// starved of CPU, each step of an exchange with a peer takes about that long. It is for
// one goroutine.
type Lateness struct{ worst time.Duration }

// Note records a timer that was due at a time. What is past fades by a fifth with each call.
func (l *Lateness) Note(due time.Time) { l.worst = max(time.Since(due), l.worst-l.worst/5) }

// RoundTrip returns how long an exchange with a peer may take at that rate, up to most.
func (l *Lateness) RoundTrip(most time.Duration) time.Duration {
	const steps = 8 // The goroutines that a message and its answer pass through, on this side.
	return min(steps*l.worst, most)
}
