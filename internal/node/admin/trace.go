package admin

import (
	"context"
	"fmt"
	"strings"
	"time"

	"github.com/cockroachdb/errors"

	"github.com/rangekit/rangekit/internal/base"
	"github.com/rangekit/rangekit/internal/errs"
	"github.com/rangekit/rangekit/internal/storage/store"
	"github.com/rangekit/rangekit/internal/wire"
	"github.com/rangekit/rangekit/learner"
	"github.com/rangekit/rangekit/rangedesc"
)

func kindName(k wire.Kind) string {
	return map[wire.Kind]string{
		wire.KindChange: "change", wire.KindRelocate: "relocate", wire.KindTransfer: "transfer",
		wire.KindSplit: "split", wire.KindHalve: "split", wire.KindMerge: "merge",
	}[k]
}

// details says what was asked for, after whatever the requester has said.
func details(req *wire.Request) string {
	const most = 512
	var text string
	switch args := req.Admin; req.Kind {
	case wire.KindChange:
		text = fmt.Sprint(args.Changes[:min(len(args.Changes), most)])
	case wire.KindRelocate, wire.KindTransfer:
		text = args.Placement.String()
	case wire.KindSplit:
		text = fmt.Sprintf("at %d keys", len(args.Keys))
		if len(args.Keys) == 1 {
			text = "at " + rangedesc.FormatKey(args.Keys[0])
		}
	case wire.KindHalve:
		text = "at the midpoint"
	case wire.KindMerge:
		text = "with the right neighbour"
	}
	if req.Admin.Details != "" {
		text = req.Admin.Details + ": " + text
	}
	return strings.ToValidUTF8(text[:min(len(text), most)], "")
}

// trace follows one operation, for the host's events and log. It belongs to that
// operation, and has no lock.
type trace struct {
	learner.Options
	operator *Operator
	r        *store.Range
	before   rangedesc.Descriptor // As it was when the operation came to own the range.
	began    time.Time

	step      string // The one under way. Empty before the first and after the last.
	stepBegan time.Time
	proposed  bool // It has got past its check, to a step that goes through the log.
	added     bool // It has proposed learners.
}

func (o *Operator) trace(r *store.Range, kind string, opts learner.Options) *trace {
	t := &trace{Options: opts.WithDefaults(), operator: o, r: r, before: r.Status().Desc, began: time.Now()}
	t.Kind = kind
	t.RecordsFailure = o.Router.Directory().Record().Protocol >= 2
	t.OnStep = func(ctx context.Context, step string) {
		t.next(step)
		t.proposed = t.proposed || step != learner.StepCheck
		t.added = t.added || step == learner.StepAdd
		if step != learner.StepCheck && step != learner.StepFill {
			r.FlushAhead(ctx)
		}
		if o.OnStep != nil {
			o.OnStep(ctx, r.Store().ID(), r.ID(), step)
		}
	}
	return t
}

// next reports the step that has ended, if any, and begins step.
func (t *trace) next(step string) {
	now := time.Now()
	if t.step != "" {
		base.Emit(t.operator.Events.Step, base.StepEvent{Range: t.r.ID(), Step: t.step, Duration: now.Sub(t.stepBegan)})
	}
	t.step, t.stepBegan = step, now
}

// end reports the operation, unless it had nothing to do.
func (t *trace) end(after rangedesc.Descriptor, err error) {
	if t.step == "" && (err == nil || base.Bounced(err)) {
		return // It had nothing to do here.
	}
	t.next("")
	if err != nil {
		after = t.r.Status().Desc
	}
	base.Emit(t.operator.Events.Operation, base.OperationEvent{
		Kind: t.Kind, Reason: t.Reason, Before: t.before.Clone(), After: after.Clone(), Duration: time.Since(t.began),
		RolledBack: t.added && err != nil && after.Placement(0).SameStores(t.before.Placement(0)) && !errors.Is(err, base.ErrAmbiguous),
		Err:        err,
	})
	t.operator.Logger.Debug("operation", "kind", t.Kind, "reason", t.Reason, "details", t.Details, "range", t.r.ID(), errs.Attr(err))
}
