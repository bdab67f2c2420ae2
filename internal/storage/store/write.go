package store

import (
	"context"
	"time"

	"github.com/rangekit/rangekit/internal/base"
	"github.com/rangekit/rangekit/internal/errs"
	"github.com/rangekit/rangekit/internal/wire"
)

// Write runs a command through the log. Any error but ErrAmbiguous means either
// that it did not apply or that the error is its result.
func (r *Range) Write(ctx context.Context, cmd *wire.Command) ([]byte, error) {
	cost, err := r.admitWrite(ctx, cmd.Size())
	if err != nil {
		return nil, err
	}
	r.Meter.Proposed(cmd.Start)
	b, i, first := r.writes.add(cmd, cost)
	if b == nil {
		r.writes.admission.release(cost)
		return nil, r.refusal()
	}
	if first {
		r.poke()
	}
	if err := b.wait(ctx, r.id); err != nil {
		return nil, err
	}
	return b.results[i].Value, b.results[i].Err
}

// admitWrite waits for room for a write of this size.
func (r *Range) admitWrite(ctx context.Context, size int) (cost, error) {
	c, err := r.writes.admission.acquire(ctx, size)
	if err != nil {
		return c, errs.Classify(base.ErrUnavailable, errs.Wrapf(err, "%v on %v has too many writes waiting", r.id, r.store.ID()))
	}
	return c, nil
}

// proposeWrites proposes what is queued, unless it must wait for a hand-over, for slow
// followers or for the next wave.
func (m *member) proposeWrites() {
	queue, waves := &m.handle.writes, &m.loop.writeWaves
	if !m.driver.Leading() {
		m.growth = growth{base: m.handle.TotalBytes()}
		m.dropWrites()
		return
	}
	queue.admission.pause(m.stall.stuck())
	if m.driver.HandingOver() || queue.empty() || m.driver.Throttled() || !m.mayGrow() || !waves.admit(m) {
		return
	}
	batches := queue.take()
	for i, b := range batches {
		if m.driver.Throttled() || !m.mayGrow() {
			queue.putBack(batches[i:])
			return
		}
		if !b.bulk { // It takes longer than a wave.
			b.wave = waves.join(b.commands)
		}
		m.propose(b)
	}
}

func (m *member) propose(b *writeBatch) {
	stamp := wire.Entry{Time: time.Now().UnixNano()}
	at, ok := m.driver.Propose(append(b.data, wire.Encode(&stamp)...))
	if !ok {
		b.finish(m.handle.Status().NotLeader())
		return
	}
	m.proposals.add(b, at)
}

// dropWrites sends the writes that were never proposed elsewhere.
func (m *member) dropWrites() {
	m.handle.writes.admission.pause(false)
	for _, b := range m.handle.writes.take() {
		b.finish(m.handle.refusal())
	}
}
