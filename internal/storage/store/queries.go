package store

import (
	"slices"
	"sync"
	"sync/atomic"
	"time"
)

const (
	// cohortEvery is how long the queries that begin are counted together.
	cohortEvery = time.Second
	// maxHung is how many of a replica's queries may be stuck before it refuses more.
	maxHung = 1024
)

// queries knows how many of a replica's queries are stuck, at the price of a counter for
// each second in which some began that have not ended. It is for any goroutine.
type queries struct {
	current atomic.Pointer[cohort]

	mu      sync.Mutex
	cohorts []*cohort
}

// cohort is the queries that began within cohortEvery.
type cohort struct {
	began   time.Time
	refused bool // Too many were stuck as it began.
	running atomic.Int64
}

// enter counts a query, which must leave the cohort. It returns nil to refuse it.
func (q *queries) enter() *cohort {
	c := q.current.Load()
	if c == nil || time.Since(c.began) >= cohortEvery {
		c = q.renew(c)
	}
	if c.refused {
		return nil
	}
	c.running.Add(1)
	return c
}

func (c *cohort) leave() { c.running.Add(-1) }

// renew starts the cohort after old, unless another query has.
func (q *queries) renew(old *cohort) *cohort {
	next := &cohort{began: time.Now(), refused: q.hung() >= maxHung}
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.current.CompareAndSwap(old, next) {
		// A query may be just about to join old.
		q.cohorts = slices.DeleteFunc(q.cohorts, func(c *cohort) bool { return c != old && c.running.Load() == 0 })
		q.cohorts = append(q.cohorts, next)
	}
	return q.current.Load()
}

// hung returns how many queries have been running for stuckAfter.
func (q *queries) hung() (n int64) {
	q.mu.Lock()
	defer q.mu.Unlock()
	for _, c := range q.cohorts {
		if time.Since(c.began) >= stuckAfter+cohortEvery {
			n += c.running.Load()
		}
	}
	return n
}
