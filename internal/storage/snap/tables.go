package snap

import (
	"bytes"
	"context"
	"slices"

	"github.com/cockroachdb/pebble/v2"

	"github.com/rangekit/rangekit/internal/errs"
	"github.com/rangekit/rangekit/internal/storage/disk"
	"github.com/rangekit/rangekit/internal/storage/keys"
	"github.com/rangekit/rangekit/rangedesc"
)

// Tables builds a large snapshot in the staging directory, and ingests it.
type Tables struct {
	tables  *disk.Tables
	span    rangedesc.Span
	started bool
}

// NewTables starts the tables of a snapshot of span. The caller must Discard them.
func NewTables(d *disk.Disk, span rangedesc.Span) *Tables {
	return &Tables{tables: d.NewTables(disk.Received), span: span}
}

// clearReceipts opens a table that does away with the old receipts in span, as
// the ingest wipes only data.
func (t *Tables) clearReceipts(span rangedesc.Span) error {
	if err := t.tables.Next(); err != nil {
		return err
	}
	bounds := keys.ReceiptsIn(span)
	return t.tables.DeleteRange(bounds.Start, bounds.End)
}

// start opens the one table of receipts.
func (t *Tables) start() error {
	if t.started {
		return nil
	}
	t.started = true
	return t.clearReceipts(t.span)
}

// Put adds the next pair.
func (t *Tables) Put(key, value []byte) error {
	if err := t.start(); err != nil {
		return err
	}
	if keys.Kind(key[0]) == keys.Data {
		if err := t.tables.Fit(key, value); err != nil {
			return err
		}
	}
	return t.tables.Set(key, value)
}

// Finish makes the pairs durable.
func (t *Tables) Finish() error { return errs.Join(t.start(), t.tables.Finish()) }

// Reserve reports whether Ingest can go ahead without waiting for another.
func (t *Tables) Reserve() bool { return t.tables.Reserve() }

// GoFirst gives the snapshot priority for the ingest slot, or takes it away: see
// disk.Tables.GoFirst.
func (t *Tables) GoFirst(first bool) { t.tables.GoFirst(first) }

// Ingest atomically replaces the data and receipts in wipe with the snapshot's, and makes
// the writes in records. wipe must start where the snapshot's span does, and cover it.
// records must hold only keys of replicas. Ingest closes it.
func (t *Tables) Ingest(ctx context.Context, wipe rangedesc.Span, records disk.Batch) error {
	err := errs.Join(t.start(), t.addRecords(records), records.Close())
	if rest, ok := wipe.After(t.span); ok && err == nil {
		err = t.clearReceipts(rest)
	}
	if err != nil {
		return err
	}
	return t.tables.Ingest(ctx, keys.DataIn(wipe))
}

// addRecords turns a batch into a table. A range tombstone in it must not cover
// a key that the batch sets before it, or overlap another.
func (t *Tables) addRecords(records disk.Batch) error {
	type write struct {
		kind       pebble.InternalKeyKind
		key, value []byte
	}
	var writes []write
	for r := records.Reader(); ; {
		kind, key, value, ok, err := r.Next()
		if err != nil {
			return err
		}
		if !ok {
			break
		}
		writes = append(writes, write{kind, key, value})
	}
	slices.SortStableFunc(writes, func(a, b write) int { return bytes.Compare(a.key, b.key) })
	err := t.tables.Next()
	for i := 0; i < len(writes) && err == nil; i++ {
		w := writes[i]
		switch {
		case w.kind == pebble.InternalKeyKindRangeDelete:
			err = t.tables.DeleteRange(w.key, w.value)
		case i+1 < len(writes) && bytes.Equal(w.key, writes[i+1].key):
			// A later write of the same key supersedes it.
		case w.kind == pebble.InternalKeyKindSet:
			err = t.tables.Set(w.key, w.value)
		default:
			err = t.tables.Delete(w.key)
		}
	}
	return err
}

// Discard removes whatever was not ingested.
func (t *Tables) Discard() error { return t.tables.Discard() }
