package bulk

import (
	"context"
	"slices"
	"time"

	"github.com/rangekit/rangekit/internal/block"
	"github.com/rangekit/rangekit/internal/cluster"
	"github.com/rangekit/rangekit/internal/cluster/route"
	"github.com/rangekit/rangekit/internal/wire"
	"github.com/rangekit/rangekit/learner"
	"github.com/rangekit/rangekit/rangedesc"
	"github.com/rangekit/rangekit/scatter"
)

const (
	// An import fills a range to half of the policy's maximum, and at least to leastFill.
	leastFill = 64 << 10
	// A new range is spread along with the last scatterAmong that the import has begun.
	scatterAmong = 256
	// placeTimeout bounds the split for a new range, and then its scatter.
	placeTimeout = 10 * time.Second
)

// Source passes pairs to add, in key order. add keeps nothing of them.
type Source func(add func(key, value []byte) error) error

// importer cuts the pairs of one import into blocks and ranges. It belongs to the goroutine that runs it.
type importer struct {
	router *route.Router
	sender *sender
	fill   int64 // How many bytes a range is given.

	block  *block.Block
	begun  bool           // It has had a pair.
	last   []byte         // The key of the latest.
	within rangedesc.Span // The range that is being filled, as it was last known.
	filled int64          // The bytes that it has been given.
	starts [][]byte       // Of the latest ranges that it has filled one after another.
}

// Import writes the pairs of source, and never replaces a value. progress may be nil.
func Import(ctx context.Context, router *route.Router, source Source, progress func(bytes int64)) error {
	if err := router.RequireProtocol2(ctx, "an import"); err != nil {
		return err
	}
	policy := cluster.Effective(router.Directory().Record().Policy)
	s := newSender(ctx, router, progress)
	m := &importer{router: router, sender: s, fill: max(policy.MaxRangeBytes/2, leastFill), block: s.spare()}
	err := source(m.add)
	if err == nil {
		err = m.flush()
	}
	return s.wait(err)
}

func (m *importer) add(key, value []byte) error {
	if err := block.CheckPair(m.last, m.begun, key, value); err != nil {
		return err
	}
	if err := m.makeRoom(key, value); err != nil {
		return err
	}
	m.block.Add(key, value)
	m.begun, m.last = true, append(m.last[:0], key...)
	m.filled += int64(len(key) + len(value))
	return m.sender.ctx.Err()
}

// makeRoom readies a block, and a range, that the pair fits.
func (m *importer) makeRoom(key, value []byte) (err error) {
	inRange := m.begun && m.within.EndsAfter(key)
	if inRange && m.filled < m.fill && m.block.Takes(key, value, m.sender.blockBytes()) {
		return nil
	}
	if err := m.flush(); err != nil {
		return err
	}
	if inRange && m.filled < m.fill {
		return nil
	}
	key = slices.Clone(key)
	if inRange {
		m.starts = append(m.starts[max(len(m.starts)+1-scatterAmong, 0):], key)
		m.startRange(key)
	} else {
		m.starts = [][]byte{key} // Any ranges that it has passed over are not its own to move.
	}
	m.filled = 0
	m.within, err = m.router.Locate(m.sender.ctx, key)
	return err
}

func (m *importer) flush() error {
	if m.block.Count() == 0 {
		return nil
	}
	full := m.block
	m.block = m.sender.spare()
	return m.sender.start(full)
}

// startRange splits at key, and moves the new range while it is empty. If either fails the import
// goes on: the data is as safe where it is, and upkeep will split and move it at more cost.
func (m *importer) startRange(key []byte) {
	split := learner.Options{Reason: "import", ChangeTimeout: placeTimeout}
	if _, err := m.router.Operate(m.sender.ctx, wire.KindSplit, key, wire.Admin{Keys: [][]byte{key}}, split); err != nil {
		return
	}
	ctx, cancel := context.WithTimeout(m.sender.ctx, placeTimeout)
	defer cancel()
	latest := rangedesc.Span{Start: m.starts[0], End: rangedesc.Point(key).End}
	// The new range is not quite empty if the split has cut at the start of a record.
	_, _ = m.router.Scatter(ctx, latest, scatter.Options{MaxBytes: leastFill / 2, MaxAttempts: 2})
}
