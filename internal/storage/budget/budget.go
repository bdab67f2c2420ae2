// Package budget shares a store between its requests and its background work: snapshots, bulk
// moves, counts, checksums and compactions. That work goes as fast as it can without making requests wait
// much longer than they do without it, and never slower than a floor that the deadlines assume.
package budget

import (
	"context"
	"math"
	"sync"
	"time"

	"golang.org/x/time/rate"
)

const (
	// The floors, in bytes and in moves a second.
	leastBytes, leastMoves = 64 << 20, 64
	longestMoveWait        = time.Second
	// Moves that have to wait start together, this often, so that they share frames and syncs.
	convoyEvery = 50 * time.Millisecond
)

// Budget is one store's. It is safe for concurrent use.
type Budget struct {
	// mu guards the fields below, and makes one step of several calls to a bucket.
	mu       sync.Mutex
	feedback feedback
	// A token is a byte in the first two, whose bursts are zero while mu is free.
	bytes, snapshots *rate.Limiter
	moves            *rate.Limiter
	usage            Usage // Its Share is not kept.
}

// Usage is how a budget stands, and what it has been used for since it was made.
type Usage struct {
	Share  float64 // Of the highest level. It is one while background work is not paced.
	Bytes  int64
	Waited time.Duration // Summed over all the work that was held back.
}

// New returns a budget in which snapshots get at most snapshotRate bytes a second.
func New(snapshotRate int64) *Budget {
	return &Budget{
		feedback:  feedback{level: mostLevel},
		bytes:     rate.NewLimiter(leastBytes, 0),
		snapshots: rate.NewLimiter(rate.Limit(snapshotRate), 0),
		moves:     rate.NewLimiter(leastMoves, 1),
	}
}

// Note says that some requests have ended a wait that began at a time.
func (b *Budget) Note(kind Wait, began time.Time) {
	now := time.Now()
	b.mu.Lock()
	defer b.mu.Unlock()
	b.feedback.noteWait(kind, now.Sub(began), now)
}

// Hurry lifts the limits for a moment, since requests are waiting for background work.
func (b *Budget) Hurry() {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.feedback.hurried = time.Now()
}

// Limited reports whether background work is being paced for the sake of requests.
func (b *Budget) Limited() bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	return !b.feedback.unlimited(time.Now())
}

// Usage returns the budget's.
func (b *Budget) Usage() Usage {
	b.mu.Lock()
	defer b.mu.Unlock()
	usage := b.usage
	usage.Share = 1
	if !b.feedback.unlimited(time.Now()) {
		usage.Share = b.feedback.level / mostLevel
	}
	return usage
}

// Compactions returns how many compactions may run at once, or zero for any number.
func (b *Budget) Compactions() int {
	const levelEach = 4
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.feedback.unlimited(time.Now()) {
		return 0
	}
	return int(math.Ceil(b.feedback.level / levelEach))
}

// Spend returns once background work may go on after handling n bytes, or ctx ends.
func (b *Budget) Spend(ctx context.Context, n int) error {
	return b.pause(ctx, b.reserveBytes(n, false))
}

// SpendOnSnapshot is Spend for bytes that also count towards the snapshot rate.
func (b *Budget) SpendOnSnapshot(ctx context.Context, n int) error {
	return b.pause(ctx, b.reserveBytes(n, true))
}

func (b *Budget) reserveBytes(n int, snapshot bool) (wait time.Duration) {
	b.mu.Lock()
	defer b.mu.Unlock()
	now := time.Now()
	b.usage.Bytes += int64(n)
	if snapshot {
		wait = borrow(b.snapshots, n, now)
	}
	if !b.feedback.unlimited(now) {
		b.bytes.SetLimitAt(now, rate.Limit(leastBytes*b.feedback.level))
		wait = max(wait, borrow(b.bytes, n, now))
	}
	b.feedback.noteWork(now.Add(wait))
	return wait
}

// borrow takes n tokens, and returns how long it is until they are earned. A bucket refuses to
// lend more than its burst, and fills up to its burst while idle. Any n must pass and idleness
// must earn nothing, so the burst is n for just this instant.
func borrow(bucket *rate.Limiter, n int, now time.Time) time.Duration {
	bucket.SetBurstAt(now, n)
	reservation := bucket.ReserveN(now, n)
	bucket.SetBurstAt(now, 0)
	return reservation.DelayFrom(now)
}

// SpendOnMove spaces out the moves of a scatter or of balancing. However small, a move costs as
// much as a hundred requests. The wait takes at most half of the time that ctx has left.
func (b *Budget) SpendOnMove(ctx context.Context) error {
	wait := b.reserveMove()
	if deadline, ok := ctx.Deadline(); ok {
		wait = min(wait, time.Until(deadline)/2)
	}
	return b.pause(ctx, wait)
}

// reserveMove returns how long the next move must wait.
func (b *Budget) reserveMove() (wait time.Duration) {
	b.mu.Lock()
	defer b.mu.Unlock()
	now := time.Now()
	if !b.feedback.unlimited(now) {
		b.moves.SetLimitAt(now, rate.Limit(leastMoves*b.feedback.level))
		reservation := b.moves.ReserveN(now, 1)
		wait = reservation.DelayFrom(now).Round(time.Microsecond) // The bucket counts in floats.
		if wait > 0 {
			wait = now.Add(wait + convoyEvery - 1).Truncate(convoyEvery).Sub(now)
		}
		if wait >= longestMoveWait {
			reservation.CancelAt(now) // The move still waits, but later ones wait no longer for it.
		}
	}
	b.feedback.noteWork(now.Add(wait))
	return wait
}

func (b *Budget) pause(ctx context.Context, d time.Duration) error {
	if d < time.Millisecond { // A timer would overshoot. The debt stays in the bucket.
		return ctx.Err()
	}
	began := time.Now()
	select {
	case <-time.After(d):
	case <-ctx.Done():
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	b.usage.Waited += time.Since(began)
	return ctx.Err()
}
