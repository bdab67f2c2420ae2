package store

import (
	"slices"

	"github.com/rangekit/rangekit/internal/base"
	"github.com/rangekit/rangekit/internal/errs"
	"github.com/rangekit/rangekit/replica/raftgroup"
)

// proposals is the writes that a replica has put in its log and not yet applied. The loop
// owns it.
type proposals struct {
	batches []*writeBatch // Those that no worker has, in the order of their entries.
	lent    []*writeBatch // Those that a worker has. It is shared and read-only, and may have nils.
	// bytes is the size of the commands in both.
	bytes int64
}

func (p *proposals) empty() bool { return len(p.batches) == 0 }

func sizeOf(batches []*writeBatch) (sum int64) {
	for _, b := range batches {
		if b != nil {
			sum += int64(b.bytes)
		}
	}
	return sum
}

func (p *proposals) add(b *writeBatch, at raftgroup.EntryID) {
	b.at, b.bytes, b.data = at, len(b.data), nil
	p.batches = append(p.batches, b)
	p.bytes += int64(b.bytes)
}

// claim takes the writes that a committed entry carries, or nil if they were not proposed
// here. It fails the writes that the entry proves lost, with the error that lost makes.
func (p *proposals) claim(committed raftgroup.EntryID, lost func() error) *writeBatch {
	for !p.empty() && p.batches[0].at.PassedBy(committed) {
		b := p.batches[0]
		p.batches[0] = nil
		p.batches = p.batches[1:]
		p.bytes -= int64(b.bytes)
		if b.at == committed {
			return b
		}
		b.finish(lost())
	}
	return nil
}

// noteCommitted frees the store's budget of the writes up to an index.
func (p *proposals) noteCommitted(commit uint64) {
	for _, b := range slices.Concat(p.lent, p.batches) {
		if b != nil && b.at.Index <= commit {
			b.yieldStore()
		}
	}
}

// lend records that a worker has the writes that were claimed for it.
func (p *proposals) lend(claimed []*writeBatch) {
	p.lent = claimed
	p.bytes += sizeOf(claimed)
}

// recall takes back the writes that were lent, so that they can be failed.
func (p *proposals) recall() {
	p.putBack(slices.Clone(p.lent))
}

// putBack ends a loan. claimed is the writes that were not applied after all, and nils.
func (p *proposals) putBack(claimed []*writeBatch) {
	p.bytes += sizeOf(claimed) - sizeOf(p.lent)
	p.lent = nil
	claimed = slices.DeleteFunc(claimed, func(b *writeBatch) bool { return b == nil })
	if len(claimed) > 0 {
		p.batches = slices.Concat(claimed, p.batches)
	}
}

// abandon gives up on learning the fate of the writes.
func (p *proposals) abandon(why error) {
	if !p.empty() {
		p.fail(errs.Errorf("%w: %v", base.ErrAmbiguous, why))
	}
}

func (p *proposals) fail(err error) {
	for _, b := range p.batches {
		b.finish(err)
	}
	p.bytes -= sizeOf(p.batches)
	p.batches = nil
}
