package rangetest

import (
	"context"
	"time"

	"github.com/rangekit/rangekit/rangedesc"
)

// SharePower puts the running nodes on one circuit: when one loses its power, so
// do the others, at the same virtual instant.
func (c *Cluster) SharePower() {
	var lives []*life
	for _, h := range c.all() {
		if l := h.running(); l != nil {
			lives = append(lives, l)
		}
	}
	for _, l := range lives {
		context.AfterFunc(l.power, func() {
			for _, other := range lives {
				other.cutPower()
			}
		})
	}
}

// SkewSyncs has every store's journal and Pebble take so long over a sync, so that
// one overtakes the other.
func (c *Cluster) SkewSyncs(journal, pebble time.Duration) {
	for _, s := range c.Stores() {
		c.setSyncTimes(s, journal, pebble)
	}
}

// SlowJournal makes each sync of one store's journal take so long.
func (c *Cluster) SlowJournal(store rangedesc.StoreID, sync time.Duration) {
	c.setSyncTimes(store, sync, 0)
}
