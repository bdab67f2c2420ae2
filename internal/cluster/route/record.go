package route

import (
	"context"
	"time"

	"github.com/cockroachdb/errors"

	"github.com/rangekit/rangekit/internal/base"
	"github.com/rangekit/rangekit/internal/cluster"
	"github.com/rangekit/rangekit/internal/errs"
	"github.com/rangekit/rangekit/internal/wire"
	"github.com/rangekit/rangekit/replica"
	"github.com/rangekit/rangekit/retry"
)

// Record reads the cluster record, after making change if that is not nil.
func (r *Router) Record(ctx context.Context, change *wire.RecordChange) (wire.Record, error) {
	return r.record(ctx, &wire.Admin{Record: change})
}

func (r *Router) record(ctx context.Context, args *wire.Admin) (record wire.Record, err error) {
	args.Protocol = wire.NewestProtocol
	resp, err := r.Request(ctx, &wire.Request{Kind: wire.KindRecord, Admin: args})
	if err != nil {
		return record, err
	}
	if err := record.Unmarshal(resp.Payload); err != nil {
		return record, err
	}
	r.directory.Learn(wire.Directory{Record: record})
	return record, nil
}

// SetPolicy replaces the policy, whatever it is.
func (r *Router) SetPolicy(ctx context.Context, p wire.Policy) error {
	return r.writePolicy(ctx, p, wire.PolicyEdit{})
}

// UpdatePolicy replaces the policy with what edit makes of it, and starts again if
// another change gets in between.
func (r *Router) UpdatePolicy(ctx context.Context, edit func(wire.Policy) (wire.Policy, error)) error {
	ctx, cancel := bound(ctx)
	defer cancel()
	retries := retry.Options{
		MaxAttempts:    32,
		AttemptTimeout: maxRequestTimeout,
		InitialBackoff: 2 * time.Millisecond,
		MaxBackoff:     200 * time.Millisecond,
		Retryable:      func(err error) bool { return mayRetry(editPolicy, nil, err) },
	}
	err := retry.Do(ctx, retries, func(ctx context.Context) error {
		record, err := r.Record(ctx, nil)
		if err != nil {
			return err
		}
		next, err := edit(record.Policy)
		if err != nil {
			return err
		}
		return r.writePolicy(ctx, next, wire.PolicyEdit{Conditional: true, Version: record.PolicyVersion})
	})
	if errors.Is(err, base.ErrPolicyChanged) {
		return errs.Mark(err, base.ErrBusy)
	}
	return err
}

func (r *Router) writePolicy(ctx context.Context, p wire.Policy, edit wire.PolicyEdit) error {
	p, err := cluster.Normalise(p)
	if err != nil {
		return err
	}
	edit.Token = uint64(replica.NewOpID())
	args := &wire.Admin{Record: &wire.RecordChange{Policy: &p, Edit: &edit}}
	_, err = r.record(ctx, args)
	if !args.Resent || !errors.Is(err, base.ErrPolicyChanged) {
		return err
	}
	// An earlier try may have applied. The record would have known its token, unless
	// too many changes have followed.
	now, readErr := r.Record(ctx, nil)
	if readErr != nil || now.PolicyVersion-edit.Version > wire.PolicyEditsKept {
		return errs.Errorf("%w: %v, and there is no telling whether this change came first", base.ErrAmbiguous, err)
	}
	return err
}

// RequireProtocol2 fails while any node speaks only protocol 1, which would not know what is named.
func (r *Router) RequireProtocol2(ctx context.Context, what string) error {
	if r.directory.Record().Protocol >= 2 {
		return nil
	}
	record, err := r.Record(ctx, nil)
	if err == nil && record.Protocol < 2 {
		err = errs.Errorf("%w: %s must wait until every node of the cluster has been upgraded", base.ErrUnavailable, what)
	}
	return err
}
