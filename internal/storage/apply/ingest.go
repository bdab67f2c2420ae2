package apply

import (
	"bytes"
	"context"

	"github.com/cockroachdb/errors"
	"go.etcd.io/raft/v3/raftpb"

	"github.com/rangekit/rangekit/internal/base"
	"github.com/rangekit/rangekit/internal/block"
	"github.com/rangekit/rangekit/internal/errs"
	"github.com/rangekit/rangekit/internal/storage/disk"
	"github.com/rangekit/rangekit/internal/storage/engine"
	"github.com/rangekit/rangekit/internal/storage/keys"
	"github.com/rangekit/rangekit/internal/wire"
	"github.com/rangekit/rangekit/rangedesc"
	"github.com/rangekit/rangekit/replica/raftgroup"
)

// Ingest applies an entry of an import. Its pairs are already in order, so they go straight
// to the disk, which must have all the writes before them. They go all or not at all.
type Ingest struct {
	Desc    rangedesc.Descriptor
	Frozen  bool
	Applied wire.Applied // Run brings it up to date.

	// Run sets these.
	Refused error            // Why no replica takes the pairs, or nil.
	Written []rangedesc.Span // What has changed.

	pairs   block.Block
	present []bool // For each pair, whether the range has it already. Nil if it has none.
}

// Run applies the entry. After an error the replica must halt.
func (x *Ingest) Run(ctx context.Context, e *engine.Engine, entry *raftpb.Entry) error {
	var decoded wire.Entry
	if err := wire.DecodeWhole(&decoded, entry.GetData()); err != nil {
		return errors.Wrapf(err, "decoding entry %d", entry.GetIndex())
	}
	x.Applied.Last = raftgroup.IDOf(entry)
	x.Refused = x.unseal(decoded.Ingest)
	if x.Refused == nil {
		if err := x.compare(e.Disk()); err != nil {
			return &StorageError{err}
		}
	}
	if x.Refused != nil {
		x.pairs.Reset()
	}
	size := int(x.pairs.Bytes() + writeOverhead*x.pairs.Count())
	if err := writeSorted(ctx, e, x.Desc.RangeID, size, x.missing, func() *wire.Applied { return &x.Applied }); err != nil {
		return &StorageError{err}
	}
	return nil
}

// unseal returns why the block does not belong in the range as it is now, if it does not.
func (x *Ingest) unseal(sealed []byte) (refused error) {
	if err := x.pairs.Unseal(sealed); err != nil {
		return errs.Errorf("%w: %v", base.ErrInvalidRequest, err)
	}
	switch span := x.pairs.Span(); {
	case x.Frozen || !x.Desc.Span.Contains(span.Start):
		return base.ErrNotLeader
	case !x.Desc.Span.Covers(span):
		return SpansRanges(span, x.Desc)
	default:
		return nil
	}
}

// compare notes the pairs that the range has already, and refuses all if a key has another value.
func (x *Ingest) compare(d *disk.Disk) (err error) {
	old, err := disk.Iter(d.Reader(), keys.DataIn(x.pairs.Span()))
	if err != nil {
		return err
	}
	defer func() { err = errs.Join(err, old.Close()) }()
	if !old.First() {
		return old.Error()
	}
	x.present = make([]bool, x.pairs.Count())
	var stored []byte
	i := -1
	for key, value := range x.pairs.All() {
		i++
		stored = keys.AppendData(stored[:0], key)
		if bytes.Compare(old.Key(), stored) < 0 && !old.SeekGE(stored) {
			return old.Error()
		}
		if !bytes.Equal(old.Key(), stored) {
			continue
		}
		has, err := old.ValueAndErr()
		if err != nil {
			return err
		}
		if !bytes.Equal(has, value) {
			x.Refused = errs.Errorf("%w: an import does not replace %s", base.ErrConflict, rangedesc.FormatKey(key))
			return nil
		}
		x.present[i] = true
	}
	return nil
}

// missing passes the pairs that the range lacks to add, and accounts for them.
func (x *Ingest) missing(add func(write) error) error {
	const yieldEvery = 64 << 10
	var added wire.Stats
	var data []byte
	yielder, unyielded := disk.NewYielder(), 0
	i := -1
	for key, value := range x.pairs.All() {
		i++
		if x.present != nil && x.present[i] {
			continue
		}
		data = append(keys.AppendData(data[:0], key), value...)
		w := write{data: data, cut: uint32(len(data) - len(value)), kind: set}
		if err := add(w); err != nil {
			return err
		}
		added = added.Add(Count(w.key(), len(value)))
		unyielded += len(data) + keyCost
		if unyielded >= yieldEvery {
			yielder.Yield()
			unyielded = 0
		}
	}
	x.Applied.Stats = x.Applied.Stats.Add(added)
	if x.pairs.Count() > 0 {
		x.Written = []rangedesc.Span{x.pairs.Span()}
	}
	return nil
}
