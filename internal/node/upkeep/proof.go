package upkeep

import (
	"context"
	"slices"
	"time"

	"github.com/rangekit/rangekit/internal/cluster/route"
	"github.com/rangekit/rangekit/internal/storage/store"
)

// Doubted implements store.Watcher.
func (u *Upkeep) Doubted(r *store.Range) { u.doubted.Add(r) }

// seekProof checks the replicas that their stores suspect have been removed from their
// ranges. It asks every node for the descriptors that hold their start keys, and passes
// those to the stores. A store drops each replica that a descriptor proves gone, and
// reports the others again later. seekProof runs on a goroutine of its own until Close.
func (u *Upkeep) seekProof() {
	const perQuestion, rest = 256, 100 * time.Millisecond
	for {
		select {
		case <-u.doubted.Bell:
		case <-u.ctx.Done():
			return
		}
		for ranges := range slices.Chunk(u.doubted.Take(), perQuestion) {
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
