package rangekit

import (
	"context"
	"iter"

	"github.com/rangekit/rangekit/rangedesc"
)

// Watch yields the parts of span that may have changed: first the whole span, once the watch is
// established, and then the keys that are written or deleted. After any acknowledged write a notice
// that covers its key follows, and a read that begins after that notice sees the write, unless it is
// FromNearestStale. So a caller that reads what each notice covers misses no state, though it may
// miss values that were soon replaced.
//
// Notices merge into wider spans if the caller is slow, and when a range splits, merges or changes its
// leader. So a watch takes bounded memory, and never holds a write up. An idle one wakes no range.
//
// It fails with [ErrUnavailable] if it cannot be established in 20 s. After that it waits out any
// outage, and ends only with ctx or the client. An error is the last thing that it yields.
func (c *Client) Watch(ctx context.Context, span rangedesc.Span) iter.Seq2[rangedesc.Span, error] {
	span = span.Clone()
	return func(yield func(rangedesc.Span, error) bool) {
		err := c.watches.Watch(ctx, span, func(changed rangedesc.Span) bool { return yield(changed, nil) })
		if err != nil {
			yield(rangedesc.Span{}, err)
		}
	}
}
