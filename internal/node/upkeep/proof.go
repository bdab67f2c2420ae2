package upkeep

import (
	"context"
	"slices"
	"time"

	"github.com/rangekit/rangekit/internal/cluster/route"
	"github.com/rangekit/rangekit/internal/storage/store"
)

// Doubted implements store.Watcher.
func (u *Upkeep) Doubted(r *store.Range) { u.doubted.add(r) }

// seekProof asks every node who holds the start keys of the doubted replicas.
// Any answer that proves one gone removes it. The rest are doubted again later.
func (u *Upkeep) seekProof() {
	const perQuestion, rest = 256, 100 * time.Millisecond
	for {
		select {
		case <-u.doubted.bell:
		case <-u.ctx.Done():
			return
		}
		for ranges := range slices.Chunk(u.doubted.take(), perQuestion) {
			keys := make([][]byte, len(ranges))
			stores := map[*store.Store]bool{}
			for i, r := range ranges {
				keys[i] = r.Status().Desc.Span.Start
				stores[r.Store()] = true
			}
			ctx, cancel := context.WithTimeout(u.ctx, route.RequestTimeout)
			descs := u.router.Holders(ctx, keys)
			for s := range stores {
				_ = s.Prove(ctx, descs) // It fails only if the store has stopped.
			}
			cancel()
		}
		select {
		case <-time.After(rest):
		case <-u.ctx.Done():
		}
	}
}
