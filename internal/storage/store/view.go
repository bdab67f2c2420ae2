package store

import (
	"context"

	"github.com/rangekit/rangekit/internal/storage/apply"
	"github.com/rangekit/rangekit/internal/wire"
	"github.com/rangekit/rangekit/rangedesc"
	"github.com/rangekit/rangekit/replica"
)

// Basis is what a read must see. With the zero value, that is every write that was acknowledged
// before it began: the replica must lead, and a quorum confirms that.
type Basis struct {
	Fence *wire.Fence // Unless it is nil, the leadership must be this one.
	// Local lets any replica serve the read, once it has applied its log up to Index. With an
	// Index of zero the read is stale.
	Local bool
	Index uint64
	// Nearby says that the caller chose this replica for where it is, so the read would not follow the leadership.
	Nearby bool
}

// serves reports whether a replica that has waited for b may be read under st.
func (b Basis) serves(st *replica.Status) bool {
	stale := b.Local && b.Index == 0
	// A frozen range may have been merged away, and its keys written since.
	return (st.Leading || b.Local && st.Stopped == nil) && (st.FrozenBy == 0 || stale)
}

// View is part of a replica at one moment. It stays as it is whatever becomes of the replica,
// and keeps the disk open until Close. It is for one goroutine at a time.
type View struct {
	Rest *rangedesc.Span // What was asked for beyond the range's end, or nil.

	r    *Range
	data *apply.View
}

// View takes a view of span. With clip, that stops at the range's end.
func (r *Range) View(ctx context.Context, basis Basis, span rangedesc.Span, clip bool) (View, error) {
	s := r.store
	for {
		st, err := r.await(ctx, basis, !apply.IsOneKey(span))
		if err != nil {
			return View{}, err
		}
		if !basis.serves(st) || !st.Desc.Span.Contains(span.Start) {
			return View{}, st.NotLeader()
		}
		if err := basis.Fence.Check(r.id, st.Term); err != nil {
			return View{}, err
		}
		v := View{r: r}
		if after, more := span.After(st.Desc.Span); more && !clip {
			return View{}, apply.SpansRanges(span, st.Desc)
		} else if more {
			v.Rest = new(after.Clone())
		}
		if !s.tasks.Enter() {
			return View{}, s.errStopped()
		}
		v.data, err = apply.NewView(s.Disk(), r.unflushed.Load(), span.Intersect(st.Desc.Span))
		if err != nil {
			s.tasks.Leave()
			return View{}, r.failRead(&apply.StorageError{Err: err})
		}
		// The status changes before any data is cleared or replaced. So if it has not, the
		// view holds the whole span.
		if r.Status() == st {
			return v, nil
		}
		v.Close()
	}
}

// await returns once the replica has what basis asks for, with a status that its data fits.
func (r *Range) await(ctx context.Context, basis Basis, flushed bool) (*replica.Status, error) {
	if !basis.Local {
		err := r.awaitReads(ctx, r.join(&r.reads, need{flushed: flushed}))
		return r.Status(), err
	}
	for {
		// A snapshot changes the status before the data, so only one from before the wait will do.
		st := r.Status()
		err := r.awaitLocal(ctx, need{flushed: flushed, index: basis.Index})
		if err != nil || r.Status() == st {
			return st, err
		}
	}
}

// Span returns the keys that it has.
func (v View) Span() rangedesc.Span { return v.data.Span() }

// Walk visits its pairs from a key on, at the pace of background work, until visit returns false.
// visit must keep nothing of them.
func (v View) Walk(ctx context.Context, from []byte, visit func(key, value []byte) bool) error {
	pacer := apply.Pacer{Pace: v.r.store.pacing(ctx)}
	var stop error
	err := v.data.Walk(v.Span().Intersect(rangedesc.Span{Start: from}), func(key, value []byte) bool {
		stop = pacer.Read(len(key) + len(value))
		return stop == nil && visit(key, value)
	})
	if err != nil {
		return v.r.failRead(err)
	}
	return stop
}

// Close releases the view.
func (v View) Close() {
	v.data.Close()
	v.r.store.tasks.Leave()
}
