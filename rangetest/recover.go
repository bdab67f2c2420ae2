package rangetest

import (
	"context"
	"slices"

	"github.com/rangekit/rangekit/internal/node"
	"github.com/rangekit/rangekit/rangedesc"
	"github.com/rangekit/rangekit/recovery"
)

// Recover does what an operator does after nodes were destroyed and a quorum
// with them. It crashes the nodes that are left, applies a recovery to their
// stores and starts them again. It returns the plan.
func (c *Cluster) Recover() *recovery.Plan {
	c.t.Helper()
	c.destroyRetired()
	listed := slices.DeleteFunc(c.Stores(), func(id rangedesc.StoreID) bool { return !c.listed(id) })
	for _, h := range c.all() {
		h.life.Load().cutPower()
	}
	eachStore := func(visit func(ctx context.Context, dir string) error) {
		for _, h := range c.all() {
			h.crash()
			for i, id := range h.stores {
				if slices.Contains(listed, id) {
					c.must("recovering", visit(node.WithEnv(context.Background(), node.Env{FS: h.files}), dir(i)))
				}
			}
		}
	}
	var survivors []recovery.Inventory
	eachStore(func(ctx context.Context, dir string) error {
		inv, err := recovery.Inspect(ctx, dir)
		survivors = append(survivors, inv)
		return err
	})
	plan, err := recovery.NewPlan(survivors)
	c.must("planning a recovery", err)
	eachStore(plan.Apply)
	for _, h := range c.all() {
		c.must("starting a node", h.start(false))
	}
	return plan
}
