package kv

import (
	"cmp"
	"context"
	"hash/maphash"
	"iter"
	"slices"
	"sync"

	"github.com/cockroachdb/errors"
	"github.com/google/btree"

	"github.com/rangekit/rangekit"
	"github.com/rangekit/rangekit/rangedesc"
	"github.com/rangekit/rangekit/retry"
)

// Watch yields the pairs that span has, and from then on each key whose value has changed or that has
// been deleted. So a caller that applies them keeps a copy of span, which is exact soon after writes stop.
//
// It yields states, not writes: of values that quickly follow each other, it may skip all but the last.
// A key never goes back to an older value. Nothing is promised of the order between keys, and the changes
// of one batch come one by one. To have every event, write each under a key of its own.
//
// It keeps each key of the span in memory, with a hash of its value. Its reads are never stale. Like
// [rangekit.Client.Watch] it waits out any outage once it has begun. A range that fails under one of its
// reads holds up the others for 20 s. An error is the last thing that it yields.
func (c *Client) Watch(ctx context.Context, span rangedesc.Span) iter.Seq2[Change, error] {
	if c.mode == rangekit.FromNearestStale {
		c = c.From(rangekit.FromNearest)
	}
	span = span.Clone()
	return func(yield func(Change, error) bool) {
		const degree = 32
		w := &watcher{
			client: c, span: span, yield: yield, due: make(chan notice),
			seed: maphash.MakeSeed(), known: btree.NewG(degree, func(a, b yielded) bool { return a.key < b.key }),
		}
		if err := w.run(ctx); err != nil && !w.stopped {
			yield(Change{}, err)
		}
	}
}

// watcher is one watch. Its helpers only send on due, and the rest belongs to the caller's goroutine.
type watcher struct {
	client  *Client
	span    rangedesc.Span
	yield   func(Change, error) bool
	stopped bool // yield has returned false.
	due     chan notice
	helpers sync.WaitGroup
	// aside has the ranges that could not be read. Each has a helper, which sends its span when it can be.
	aside []rangedesc.Span

	seed  maphash.Seed
	known *btree.BTreeG[yielded] // What the caller has been told.
}

// notice is a span to read, or the end of the watch.
type notice struct {
	span rangedesc.Span
	back bool // It had been set aside.
	err  error
}

type yielded struct {
	key  string
	hash uint64 // Of its value.
}

func (w *watcher) run(caller context.Context) error {
	defer w.helpers.Wait()
	// Without the caller's deadline, which may be far off, each read has the default one.
	ctx, cancel := context.WithCancel(context.WithoutCancel(caller))
	defer cancel()
	defer context.AfterFunc(caller, cancel)()
	w.helpers.Go(func() {
		for changed, err := range w.client.ranges.Watch(ctx, w.span) {
			w.send(ctx, notice{span: changed, err: err})
		}
	})
	var err error
	for err == nil && !w.stopped {
		select {
		case n := <-w.due:
			if n.back {
				w.aside = slices.DeleteFunc(w.aside, n.span.Equal)
			}
			err = n.err
			if err == nil {
				err = w.catchUp(ctx, n.span)
			}
		case <-ctx.Done():
			err = ctx.Err()
		}
	}
	return cmp.Or(caller.Err(), err)
}

func (w *watcher) send(ctx context.Context, n notice) {
	select {
	case w.due <- n:
	case <-ctx.Done():
	}
}

// catchUp yields the changes in span, but for the ranges that are or must be set aside.
func (w *watcher) catchUp(ctx context.Context, span rangedesc.Span) error {
	for more := true; more && !w.stopped; {
		part, readable := w.firstPart(span)
		if readable {
			unread, err := w.compare(ctx, part)
			if errors.Is(err, rangekit.ErrUnavailable) {
				part = w.setAside(ctx, unread)
			} else if err != nil {
				return err
			}
		}
		span, more = span.After(part)
	}
	return nil
}

// firstPart returns the start of span, as far as it is all set aside or all not.
func (w *watcher) firstPart(span rangedesc.Span) (part rangedesc.Span, readable bool) {
	for _, aside := range w.aside {
		if aside.Contains(span.Start) {
			return aside, false
		}
		if span.Contains(aside.Start) {
			span.End = aside.Start
		}
	}
	return span, true
}

// setAside leaves the first range of unread alone until it can be read, and returns its part of the watch.
func (w *watcher) setAside(ctx context.Context, unread rangedesc.Span) rangedesc.Span {
	part := unread
	if holder, err := w.client.ranges.Locate(ctx, unread.Start); err == nil {
		part = holder.Intersect(w.span)
	}
	w.aside = append(w.aside, part)
	w.helpers.Go(func() {
		for range (retry.Options{}).Attempts(ctx) {
			if _, _, err := w.client.firstPage(ctx, unread, 1); !errors.Is(err, rangekit.ErrUnavailable) {
				break
			}
		}
		w.send(ctx, notice{span: part, back: true})
	})
	return part
}

// compare scans span and yields the differences. After an error, it returns what it has yet to scan.
func (w *watcher) compare(ctx context.Context, span rangedesc.Span) (rest rangedesc.Span, err error) {
	for pair, err := range w.client.Scan(ctx, span, 0) {
		if err != nil || w.stopped {
			return span, err
		}
		if len(pair.Key) > 0 { // An empty End would mean no end.
			w.dropAll(rangedesc.Span{Start: span.Start, End: pair.Key})
		}
		span.Start = rangedesc.Point(pair.Key).End
		now := yielded{string(pair.Key), maphash.Bytes(w.seed, pair.Value)}
		if was, had := w.known.ReplaceOrInsert(now); !had || was != now {
			w.tell(Change{Key: pair.Key, Value: pair.Value})
		}
	}
	w.dropAll(span)
	return rangedesc.Span{}, nil
}

// dropAll yields the deletion of each known key in span.
func (w *watcher) dropAll(span rangedesc.Span) {
	var gone []yielded
	w.known.AscendGreaterOrEqual(yielded{key: string(span.Start)}, func(y yielded) bool {
		inside := len(span.End) == 0 || y.key < string(span.End)
		if inside {
			gone = append(gone, y)
		}
		return inside
	})
	for _, y := range gone {
		w.known.Delete(y)
		w.tell(Change{Key: []byte(y.key), Delete: true})
	}
}

func (w *watcher) tell(change Change) { w.stopped = w.stopped || !w.yield(change, nil) }
