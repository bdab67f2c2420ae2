package rangekit

import (
	"context"

	"github.com/rangekit/rangekit/internal/node/lead"
	"github.com/rangekit/rangekit/internal/storage/store"
	"github.com/rangekit/rangekit/rangedesc"
)

// Leadership is what Options.Lead is called for.
type Leadership struct {
	// Desc is the range as the call began. Its span stays so until the call's context ends.
	Desc rangedesc.Descriptor
	// Fence is for the requests that must not outlive this leadership.
	Fence Fence
}

// Fence names one leadership of a range. A write that carries it applies only in that range, and
// from an entry of that term. So it comes before all that any later leader of the range writes, or not at all.
// The fence does not know the span: if keys are split off and merged back in one term, it is good for them again.
type Fence struct {
	Range rangedesc.RangeID
	Term  uint64
}

// adaptLead keeps nil as nil.
func adaptLead(work func(context.Context, Leadership)) lead.Work {
	if work == nil {
		return nil
	}
	return func(ctx context.Context, t store.Tenure) {
		work(ctx, Leadership{Desc: t.Desc.Clone(), Fence: Fence{Range: t.Desc.RangeID, Term: t.Term}})
	}
}
