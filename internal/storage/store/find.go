package store

import (
	"context"
	"time"

	"github.com/rangekit/rangekit/internal/base"
	"github.com/rangekit/rangekit/internal/errs"
	"github.com/rangekit/rangekit/rangedesc"
	"github.com/rangekit/rangekit/replica"
)

// holdFor is how long a request waits here for an election or a merge before
// its client is told to look again.
const holdFor = time.Second

// Find returns the initialised replica that holds key, or nil.
func (s *Store) Find(key []byte) *Range {
	r, _ := s.index.Load().Find(key)
	return r
}

// Ranges returns the initialised replicas that overlap span, in key order.
func (s *Store) Ranges(span rangedesc.Span) []*Range { return s.index.Load().Overlapping(span) }

// Leader returns the replica that holds key, once it can serve. Otherwise the
// error is ErrNotLeader, with what the store knows of who can.
func (s *Store) Leader(ctx context.Context, key []byte) (*Range, error) {
	return s.await(ctx, key, func(st *replica.Status) bool { return st.Leading && st.FrozenBy == 0 })
}

// FrozenLeader is Leader for a request that a freeze does not hold up.
func (s *Store) FrozenLeader(ctx context.Context, key []byte) (*Range, error) {
	return s.await(ctx, key, func(st *replica.Status) bool { return st.Leading })
}

// await returns the replica that holds key if it serves, or comes to within holdFor.
func (s *Store) await(ctx context.Context, key []byte, serves func(*replica.Status) bool) (*Range, error) {
	if s.engine.Stalled() {
		return nil, s.errStalled()
	}
	r := s.Find(key)
	if r != nil && serves(r.Status()) {
		return r, nil
	}
	ctx, cancel := context.WithTimeout(ctx, holdFor)
	defer cancel()
	for r != nil {
		r.awaited.Add(1)
		r.wake()
		st, _ := r.Await(ctx, func(st *replica.Status) bool { // Whatever ends the wait, st tells.
			return serves(st) || st.Leader != 0 && st.Leader != st.ID || !st.Desc.Span.Contains(key)
		})
		r.awaited.Add(-1)
		switch holder := s.Find(key); {
		case holder != r && holder != nil:
			r = holder
		case holder == r && serves(st):
			return r, nil
		case st.Leading:
			return nil, errs.Errorf("%w: it is frozen for a merge", st.NotLeader())
		default:
			return nil, st.NotLeader()
		}
	}
	return nil, s.errNoReplica()
}

// Holder is Find with an error in place of nil.
func (s *Store) Holder(key []byte) (*Range, error) {
	if r := s.Find(key); r != nil {
		return r, nil
	}
	return nil, s.errNoReplica()
}

func (s *Store) errNoReplica() error {
	return errs.Errorf("%w: %v has no replica with that key", base.ErrNotLeader, s.ID())
}
