package kv

import (
	"context"
	"hash/maphash"
	"iter"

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
// [rangekit.Client.Watch] it waits out any outage once it has begun. An error is the last thing that it yields.
func (c *Client) Watch(ctx context.Context, span rangedesc.Span) iter.Seq2[Change, error] {
	if c.mode == rangekit.FromNearestStale {
		c = c.From(rangekit.FromNearest)
	}
	notices := c.ranges.Watch(ctx, span)
	return func(yield func(Change, error) bool) {
		const degree = 32
		w := &watcher{client: c, yield: yield, seed: maphash.MakeSeed(), known: btree.NewG(degree, func(a, b yielded) bool { return a.key < b.key })}
		for changed, err := range notices {
			if err == nil {
				err = w.catchUp(ctx, changed)
			}
			if err != nil && !w.stopped {
				yield(Change{}, err)
			}
			if err != nil || w.stopped {
				return
			}
		}
	}
}

// watcher is one watch's record of what its caller has been told.
type watcher struct {
	client  *Client
	yield   func(Change, error) bool
	stopped bool // yield has returned false.
	seed    maphash.Seed
	known   *btree.BTreeG[yielded]
}

type yielded struct {
	key  string
	hash uint64 // Of its value.
}

// catchUp yields the changes in span, however long that is unavailable.
func (w *watcher) catchUp(ctx context.Context, span rangedesc.Span) (err error) {
	for range (retry.Options{}).Attempts(ctx) {
		span, err = w.compare(ctx, span)
		if !errors.Is(err, rangekit.ErrUnavailable) {
			return err
		}
	}
	return ctx.Err()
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
