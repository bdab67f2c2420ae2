package recovery

import (
	"bytes"
	"context"
	"encoding/json"
	"slices"
	"sort"
	"time"

	"github.com/cockroachdb/errors"

	"github.com/rangekit/rangekit/internal/errs"
	"github.com/rangekit/rangekit/internal/storage/apply"
	"github.com/rangekit/rangekit/internal/storage/disk"
	"github.com/rangekit/rangekit/internal/storage/keys"
	"github.com/rangekit/rangekit/internal/storage/records"
	"github.com/rangekit/rangekit/internal/wire"
	"github.com/rangekit/rangekit/rangedesc"
	"github.com/rangekit/rangekit/replica"
	"github.com/rangekit/rangekit/replica/raftgroup"
)

// Apply makes the plan's changes to the store in dir, in one atomic write. Start
// no node until every survivor has had them. Applying a plan twice does nothing.
func (p *Plan) Apply(ctx context.Context, dir string) error {
	return withDisk(ctx, dir, false, func(d *disk.Disk) error {
		c, stored, err := read(d)
		incarnation, listed := p.steps.Survivors[c.Ident.Store]
		switch {
		case err != nil:
			return err
		case !listed || c.Ident.Cluster != p.steps.Cluster:
			return errors.Newf("its store, %v, is not among the plan's survivors", c.Ident.Store)
		case len(p.steps.Ranges) == 0 || p.steps.appliedTo(c):
			return nil
		case incarnation != c.Incarnation:
			return errors.Newf("%v has run since it was inspected: stop every node and make a new plan", c.Ident.Store)
		}
		w := &rewriter{steps: &p.steps, disk: d, batch: d.Batch(), contents: c}
		if err := errs.Join(w.rewrite(stored), w.remember()); err != nil {
			return errs.Join(err, w.batch.Close())
		}
		return d.Write(w.batch, true)
	})
}

// rewriter builds one store's write.
type rewriter struct {
	*steps
	disk     *disk.Disk
	batch    disk.Batch
	contents contents
}

func (w *rewriter) here(r Range) bool { return r.After.Replicas[0].StoreID == w.contents.Ident.Store }

func (w *rewriter) rewrite(stored []records.Replica) error {
	kept := map[rangedesc.RangeID]records.Replica{}
	for _, old := range stored {
		desc := old.State.Desc
		overlaps := w.overlapping(desc.Span)
		if len(overlaps) == 0 {
			continue
		}
		w.clearAllBut(desc.Span, slices.DeleteFunc(slices.Clone(overlaps), func(r Range) bool { return !w.here(r) || r.Before.RangeID != desc.RangeID }))
		if r := overlaps[0]; w.here(r) && r.After.RangeID == desc.RangeID && r.Before.RangeID == desc.RangeID {
			kept[desc.RangeID] = old
		} else {
			self, _ := desc.OnStore(w.contents.Ident.Store)
			records.Erase(w.batch, old, self.ReplicaID+1)
		}
	}
	for _, r := range w.Ranges {
		if !w.here(r) {
			// No old replica may come back, not even from a split that is still in a log.
			w.batch.PutNumber(keys.Tombstone.Of(r.After.RangeID), uint64(r.After.NextReplicaID))
			w.batch.Drop(keys.HardState.Of(r.After.RangeID))
		} else if err := w.restart(r, kept); err != nil {
			return err
		}
	}
	return nil
}

// overlapping returns the plan's ranges that overlap span.
func (w *rewriter) overlapping(span rangedesc.Span) []Range {
	first := sort.Search(len(w.Ranges), func(i int) bool { return w.Ranges[i].After.Span.EndsAfter(span.Start) })
	end := sort.Search(len(w.Ranges), func(i int) bool { return !span.EndsAfter(w.Ranges[i].After.Span.Start) })
	return w.Ranges[first:max(first, end)]
}

// clearAllBut deletes the data in span that is outside the ranges that keep it.
func (w *rewriter) clearAllBut(span rangedesc.Span, keep []Range) {
	drop := func(span rangedesc.Span) {
		bounds := keys.In(span)
		w.disk.Clear(w.batch, bounds[:]...)
	}
	more := true
	for _, r := range keep {
		if bytes.Compare(span.Start, r.After.Span.Start) < 0 {
			drop(rangedesc.Span{Start: span.Start, End: r.After.Span.Start})
		}
		span, more = span.After(r.After.Span)
	}
	if more {
		drop(span)
	}
}

// restart writes a range whose lone voter is on this store. One that was here
// keeps its whole log, which it commits when it starts: the end of it may hold
// acknowledged writes. The new generation voids the transactions there.
func (w *rewriter) restart(r Range, kept map[rangedesc.RangeID]records.Replica) (err error) {
	old, wasHere := kept[r.After.RangeID]
	stats := old.Applied.Stats
	if r.Loss != Everything && (!wasHere || !r.Before.Span.Equal(r.After.Span)) {
		if stats, err = w.count(r.After.Span); err != nil {
			return err
		}
	}
	state := replica.State{Desc: r.After, Manual: old.State.Manual}
	record := wire.HistoryRecord{Time: time.Now().UnixNano(), Kind: "recover", Reason: "recovery", Details: r.Loss.String(), Before: r.Before}
	if wasHere {
		old.Applied.Stats, old.Applied.Cursor = stats, nil
		records.PutState(w.batch, state, &old.Applied, &record)
	} else {
		records.Create(w.disk, w.batch, state, stats, raftgroup.HardState{Replica: r.After.Replicas[0].ReplicaID}, record)
	}
	if r.After.RangeID == 1 {
		w.batch.PutRecord(keys.Record.Of(1), &w.Record)
	}
	return nil
}

func (w *rewriter) count(span rangedesc.Span) (stats wire.Stats, err error) {
	for _, bounds := range keys.In(span) {
		err = errs.Join(err, disk.Scan(w.disk.Reader(), bounds, func(key, value []byte) bool {
			stats = stats.Add(apply.Count(key, len(value)))
			return true
		}))
	}
	return stats, err
}

// remember stores the plan, for a run that has to be repeated, and the bars, so
// that they hold from the node's first moment.
func (w *rewriter) remember() error {
	var directory wire.Directory
	_, err := w.disk.Record(keys.Directory.Key(), &directory)
	plan, encodeErr := json.Marshal(w.steps)
	if len(w.Ranges[0].After.Span.Start) == 0 {
		directory.Record = w.Record
	}
	w.batch.PutRecord(keys.Directory.Key(), &directory)
	w.batch.Put(keys.Recovery.Key(), plan)
	// The plan has allowed for any survivor that is an old copy, so all start afresh.
	w.batch.Drop(keys.Stale.Key())
	w.batch.Drop(keys.Sightings.Key())
	w.batch.PutNumber(keys.RangeBlocks.Key(), w.RangeBlocks[w.contents.Ident.Store])
	return errs.Join(err, encodeErr)
}
