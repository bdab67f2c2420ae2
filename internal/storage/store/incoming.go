package store

import (
	"github.com/cockroachdb/errors"

	"github.com/rangekit/rangekit/internal/base"
	"github.com/rangekit/rangekit/internal/errs"
	"github.com/rangekit/rangekit/internal/storage/keys"
	"github.com/rangekit/rangekit/internal/storage/raftlog"
	"github.com/rangekit/rangekit/internal/storage/snap"
	"github.com/rangekit/rangekit/internal/wire"
	"github.com/rangekit/rangekit/rangedesc"
	"github.com/rangekit/rangekit/replica/raftgroup"
)

// incoming is a snapshot that is being received. The goroutine that receives it lends it
// to the loop for each offer.
type incoming struct {
	*wire.SnapshotHeader
	snapshot raftgroup.Snapshot
	// tables is nil if the data is in the header's Data: it came whole, or is too small to be
	// worth an ingest. Installing the tables takes them from here.
	tables   *snap.Tables
	counted  wire.Stats // Of its data, once all of that has come.
	suspects string     // The damaged files that were known when it was admitted.
}

func (in *incoming) desc() *rangedesc.Descriptor { return &in.snapshot.Applied.State.Desc }

func (in *incoming) bytes() int64 { return in.Image.Applied.Stats.Total() }

func (in *incoming) decoder() *snap.Decoder {
	return snap.NewDecoder(in.desc().Span, in.Image.Applied.Stats)
}

// supersedes reports whether an earlier snapshot must have been given up, since a leader has one under way at
// most. A delegate's says nothing of the leader's own: that delegate may be the one that was given up.
func (in *incoming) supersedes(earlier *incoming) bool {
	sameLeader := earlier.Term == in.Term && (in.Sender == 0 || earlier.Sender != 0)
	return earlier.Range == in.Range && (earlier.Term < in.Term || sameLeader)
}

// add checks the next chunk, and keeps its pairs.
func (in *incoming) add(decoder *snap.Decoder, chunk []byte) error {
	if in.tables != nil {
		return decoder.Chunk(chunk, in.tables.Put)
	}
	in.Data = append(in.Data, chunk...)
	return decoder.Check(chunk)
}

// finish follows the last chunk.
func (in *incoming) finish(decoder *snap.Decoder) error {
	in.counted = decoder.Counted()
	if err := decoder.End(); err != nil || in.tables == nil {
		return err
	}
	return in.tables.Finish()
}

// historySeq returns the number that the ith history record must have.
func (in *incoming) historySeq(i int) uint64 {
	return in.Image.Applied.History - uint64(len(in.Image.History)-i)
}

// newIncoming checks all that a peer's header says, other than its data.
func newIncoming(h *wire.SnapshotHeader) (*incoming, error) {
	applied := h.Image.Applied
	in := &incoming{SnapshotHeader: h, snapshot: raftgroup.Snapshot{
		Header:  raftgroup.Header{Range: h.Range, From: h.From, To: h.To, Term: h.Term},
		Applied: raftgroup.Checkpoint{Last: applied.Last, Conf: applied.Conf},
	}}
	if err := wire.DecodeWhole(&in.snapshot.Applied.State, h.Image.State); err != nil {
		return nil, err
	}
	if err := in.snapshot.Validate(); err != nil {
		return nil, err
	}
	switch origin := raftlog.Origin(); {
	case applied.Last.Index < origin.Index || applied.Last.Term < origin.Term:
		return nil, errors.New("its place in the log is impossible")
	case min(applied.Stats.Bytes, applied.Stats.ReceiptBytes, applied.Stats.Doubt, applied.Stats.Total(), applied.Stats.Most()) < 0:
		return nil, errors.New("its size is negative")
	case len(applied.Cursor) > 0 && !keys.ReceiptsIn(in.desc().Span).Contains(applied.Cursor):
		return nil, errors.New("its sweep of receipts is outside the range")
	}
	return in, errs.Join(in.checkHistory(), base.CheckSpan(in.desc().Span), in.checkRecord())
}

func (in *incoming) checkHistory() error {
	if uint64(len(in.Image.History)) != min(in.Image.Applied.History, keys.HistorySlots) {
		return errors.New("its history is not whole")
	}
	var record wire.HistoryRecord
	for i, stored := range in.Image.History {
		record.Seq = 0
		record.Before.Replicas = record.Before.Replicas[:0]
		record.After.Replicas = record.After.Replicas[:0]
		if record.Unmarshal(stored) != nil || record.Seq != in.historySeq(i) {
			return errors.New("its history is malformed or out of order")
		}
	}
	return nil
}

func (in *incoming) checkRecord() error {
	if len(in.Image.Record) == 0 {
		return nil // Only range 1 has one.
	}
	return wire.DecodeWhole(new(wire.Record), in.Image.Record)
}
