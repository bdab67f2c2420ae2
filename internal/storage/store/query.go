package store

import (
	"context"

	"github.com/rangekit/rangekit/internal/base"
	"github.com/rangekit/rangekit/internal/errs"
	"github.com/rangekit/rangekit/internal/storage/apply"
	"github.com/rangekit/rangekit/internal/storage/disk"
	"github.com/rangekit/rangekit/internal/storage/engine"
	"github.com/rangekit/rangekit/internal/storage/keys"
	"github.com/rangekit/rangekit/internal/storage/snap"
	"github.com/rangekit/rangekit/internal/wire"
	"github.com/rangekit/rangekit/rangedesc"
)

// Read runs a query over span. With clip, it stops at the range's end and returns what is left.
func (r *Range) Read(ctx context.Context, basis Basis, span rangedesc.Span, query []byte, clip bool) (value []byte, rest *rangedesc.Span, err error) {
	view, err := r.View(ctx, basis, span, clip)
	if err != nil {
		return nil, nil, err
	}
	defer view.Close()
	cohort := r.queries.enter()
	if cohort == nil {
		return nil, nil, errs.Errorf("%w: %v has %d queries that have not returned on %v", base.ErrUnavailable, r.id, r.queries.hung(), r.store.ID())
	}
	defer cohort.leave()
	value, err = view.data.Query(r.store.cfg.Machine, query)
	meter := &r.Meter
	if basis.Nearby {
		meter = &r.store.nearbyReads
	}
	meter.Read(span.Start, len(query)+len(value))
	return value, view.Rest, r.failRead(err)
}

// inspect runs read on the disk after a barrier, provided that the replica leads throughout.
func (r *Range) inspect(ctx context.Context, read func(*disk.Disk) error) error {
	if err := r.Barrier(ctx); err != nil {
		return err
	}
	before := r.Status()
	err := r.store.Use(func(e *engine.Engine) error {
		if err := e.Barrier(ctx); err != nil { // Its last transaction may still be queued.
			return errs.Classify(base.ErrUnavailable, err)
		}
		return read(e.Disk())
	})
	if after := r.Status(); !before.Leading || !after.Leading || after.Term != before.Term {
		return after.NotLeader()
	}
	return r.failRead(err)
}

func storageError(err error) error {
	if err == nil {
		return nil
	}
	return &apply.StorageError{Err: err}
}

// History returns the range's latest transactions, oldest first.
func (r *Range) History(ctx context.Context) (records []wire.HistoryRecord, err error) {
	err = r.inspect(ctx, func(d *disk.Disk) error {
		source, err := snap.Open(d, r.id)
		if err != nil {
			return err
		}
		defer source.Close()
		records = make([]wire.HistoryRecord, len(source.Image.History))
		for i, stored := range source.Image.History {
			err = errs.Join(err, records[i].Unmarshal(stored))
		}
		return storageError(err)
	})
	return records, err
}

// Record returns the cluster record, which range 1 holds.
func (r *Range) Record(ctx context.Context) (record wire.Record, err error) {
	err = r.inspect(ctx, func(d *disk.Disk) error {
		_, err := d.Record(keys.Record.Of(r.id), &record)
		return storageError(err)
	})
	return record, err
}

// Midpoint returns the key at which to split the range in half. With results, those that it
// keeps for request IDs count too.
func (r *Range) Midpoint(ctx context.Context, results bool, record func(key []byte) ([]byte, error)) (key []byte, err error) {
	err = r.inspect(ctx, func(d *disk.Disk) error {
		stats := wire.Stats{Bytes: r.Bytes()}
		if results {
			stats.ReceiptBytes = r.ResultBytes()
		}
		key, err = apply.Midpoint(d, r.Status().Desc.Span, stats, record, r.store.pacing(ctx))
		return err
	})
	return key, err
}
