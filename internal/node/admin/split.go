package admin

import (
	"bytes"
	"context"
	"slices"

	"github.com/rangekit/rangekit/internal/base"
	"github.com/rangekit/rangekit/internal/errs"
	"github.com/rangekit/rangekit/internal/storage/store"
	"github.com/rangekit/rangekit/internal/wire"
	"github.com/rangekit/rangekit/rangedesc"
	"github.com/rangekit/rangekit/replica"
)

// stepSplit is the one step of a split.
const stepSplit = "split"

// split cuts the range at those of the request's keys that it holds, or in half.
func (o *Operator) split(ctx context.Context, r *store.Range, owner *replica.Owner, req *wire.Request) error {
	args, st := req.Admin, owner.Status()
	keys := args.Keys
	if req.Kind == wire.KindHalve {
		if args.Resent && r.ID() != args.Range {
			return nil // The key has gone to a new range, so it has been split.
		}
		key, err := r.Midpoint(ctx, !args.Manual, o.Record) // A caller asks about its data.
		if err != nil {
			return err
		}
		keys = [][]byte{key}
	}

	txn := replica.Txn{Kind: replica.Split, Generation: st.Desc.Generation, Manual: args.Manual, Decides: true}
	markManual := false
	for _, key := range keys {
		if !st.Desc.Span.Contains(key) {
			continue
		}
		key, err := o.Record(key)
		if err != nil {
			return err
		}
		if bytes.Compare(key, st.Desc.Span.Start) > 0 {
			txn.Keys = append(txn.Keys, key)
		} else {
			markManual = args.Manual && !st.Manual
		}
	}
	if markManual { // The boundary is there, but nothing yet keeps it from being merged away.
		if err := owner.Commit(ctx, replica.Txn{Kind: replica.MarkManual, Generation: txn.Generation}); err != nil {
			return err
		}
	}
	slices.SortFunc(txn.Keys, bytes.Compare)
	txn.Keys = slices.CompactFunc(txn.Keys, bytes.Equal)
	if len(txn.Keys) == 0 {
		return nil
	}
	// A new range has only the replicas that have applied the split.
	ailments, err := owner.AwaitFit(ctx, st.Desc.HasQuorum)
	if ailments != nil {
		return errs.Errorf("%w: the new ranges would have no quorum, as %v", base.ErrUnavailable, ailments)
	}
	if err != nil {
		return err
	}
	owner.Step(ctx, stepSplit)
	ids, err := r.Store().NewRangeIDs(ctx, len(txn.Keys))
	if err != nil {
		return err
	}
	txn.RangeIDs = ids
	return owner.Commit(ctx, txn)
}

// Record returns the first key of key's record.
func (o *Operator) Record(key []byte) (first []byte, err error) {
	if o.SplitKey == nil {
		return key, base.CheckSize("split key", len(key), base.MaxKeyBytes)
	}
	defer func() {
		if p := recover(); p != nil {
			err = errs.Errorf("%w: SplitKey panicked on %s: %v", base.ErrInvalidChange, rangedesc.FormatKey(key), p)
		}
	}()
	first = o.SplitKey(slices.Clone(key))
	if bytes.Compare(first, key) > 0 {
		return nil, errs.Errorf("%w: SplitKey gave %s, which is after its key %s", base.ErrInvalidChange, rangedesc.FormatKey(first), rangedesc.FormatKey(key))
	}
	return slices.Clone(first), base.CheckSize("split key", len(first), base.MaxKeyBytes)
}
