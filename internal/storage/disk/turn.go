package disk

import (
	"context"

	"github.com/cockroachdb/pebble/v2"

	"github.com/rangekit/rangekit/internal/storage/keys"
)

// Pebble holds a mutex while it waits for its old log to sync. In virtual time a
// second writer that waited for that mutex would stop the clock, and with it any
// stall that a test had put on the sync. So there, writers take turns on a channel.

// takeTurn returns what ends the turn. In real time it does nothing.
func (d *Disk) takeTurn() (end func()) {
	if d.turn == nil {
		return func() {}
	}
	d.turn <- struct{}{}
	return func() { <-d.turn }
}

// Apply is Pebble's.
func (d *Disk) Apply(b *pebble.Batch, o *pebble.WriteOptions) error {
	defer d.loans.writes.Add(1)
	defer d.takeTurn()()
	return d.DB.Apply(b, o)
}

// StartSync commits b and starts to sync. The caller must call its SyncWait.
func (d *Disk) StartSync(b Batch) error {
	defer d.loans.writes.Add(1)
	defer d.takeTurn()()
	_ = b.LogData(nil, nil) // Pebble skips an empty batch.
	return d.ApplyNoSyncWait(b.Batch, pebble.Sync)
}

func (d *Disk) ingest(ctx context.Context, tables []string, wipe keys.Bounds) error {
	defer d.loans.writes.Add(1)
	defer d.takeTurn()()
	if wipe.Start == nil {
		return d.Ingest(ctx, tables)
	}
	_, err := d.IngestAndExcise(ctx, tables, nil, nil, pebble.KeyRange(wipe))
	return err
}

// AsyncFlush is Pebble's.
func (d *Disk) AsyncFlush() (<-chan struct{}, error) {
	defer d.takeTurn()()
	return d.DB.AsyncFlush()
}
