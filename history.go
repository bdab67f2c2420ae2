package rangekit

import (
	"cmp"
	"context"
	"time"

	"github.com/rangekit/rangekit/internal/base"
	"github.com/rangekit/rangekit/internal/wire"
	"github.com/rangekit/rangekit/rangedesc"
)

// HistoryRecord is one change to a range's descriptor.
type HistoryRecord struct {
	Time time.Time // By the leader's clock.
	// Kind is init, split, merge, thaw (a merge that was aborted), recover, or a step
	// of a replica change: add, swap, leave or remove.
	Kind string
	// Reason says who wanted it: caller, scatter, repair, balance, size, load, policy,
	// clean-up and so on. Details says what they asked for.
	Reason, Details string
	// Failure is set on the record that rolls a change back or aborts a merge, and gives the cause.
	Failure string
	// Before and After are the descriptors. A range that was split off begins with
	// its parent's as Before.
	Before, After rangedesc.Descriptor
}

// History returns the last 32 changes of the range that holds key, oldest first.
// Each was written atomically with its change, and moves with the range.
func (c *Client) History(ctx context.Context, key []byte) ([]HistoryRecord, error) {
	if err := base.CheckSize("key", len(key), MaxKeyBytes); err != nil {
		return nil, err
	}
	resp, err := c.router.Request(ctx, &wire.Request{Kind: wire.KindHistory, Span: rangedesc.Span{Start: key}})
	if err != nil {
		return nil, err
	}
	records := make([]HistoryRecord, len(resp.History))
	for i, r := range resp.History {
		records[i] = HistoryRecord{Time: time.Unix(0, r.Time), Kind: r.Kind, Reason: r.Reason, Details: r.Details, Failure: r.Failure, Before: r.Before, After: r.After}
		// Whoever clears up after a lost leader does not know the cause, and an older version kept none.
		if undoes := r.Kind == "thaw" || r.Kind == "remove" && i > 0 && records[i-1].Kind == "add"; undoes {
			records[i].Failure = cmp.Or(r.Failure, "it was interrupted, and the cause was not recorded")
		}
	}
	return records, nil
}
