package rangetest

import "context"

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
