package main

import (
	"context"
	"slices"
	"time"

	"github.com/rangekit/rangekit"
)

func repairWorkloads() []workload {
	return []workload{{
		name: "repair-one-move", hosts: 4,
		run:  moveLargeUnder(func(t *trial) (load, error) { return t.repairLoad(), nil }),
		rows: []row{{figure: "speed", title: "Move a 256 MiB range under 300 writes/s", unit: mibPerSecond}},
	}, {
		name: "repair", hosts: 3, run: repairStore,
		rows: []row{
			{figure: "speed", title: "Repair a dead store of 1,000 ranges of 1 MiB under 300 writes/s", unit: mibPerSecond, times: 0.5, versus: reference{"long/repair-one-move", "speed"}},
			{figure: "during", title: "The same, the writes' p99", unit: millis},
		},
	}}
}

func (t *trial) repairLoad() load { return load{clients: 32, perSecond: 300, do: t.write} }

// repairStore stops one of three nodes, and waits until it counts as dead. It then times
// from the start of a new node until every range is whole again, which leaves out the
// time that it takes to notice a death.
func repairStore(t *trial) error {
	c, ranges := t.rangekit, t.scale(1000, 16)
	if err := t.preloadLarge(shape{ranges: ranges, keys: ranges * kib, valueBytes: kib}); err != nil {
		return err
	}
	if err := c.stopLast(); err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(background, jobTimeout/2)
	defer cancel()
	var spare *rangekit.Node
	err := t.disturbed(t.repairLoad(), func() error {
		took, err := timed(func() (err error) {
			o := c.options(len(c.nodes))
			o.Join = []string{c.nodes[0].Addr()}
			if spare, err = rangekit.Open(ctx, o); err != nil {
				return err
			}
			return c.client(0).WaitReplicated(ctx)
		})
		t.figures["speed"] = t.data.mebibytes() / took.Seconds()
		return err
	})
	if spare != nil {
		c.nodes = append(c.nodes, spare) // Only now, as the load reads nodes.
	}
	return err
}

// stopLast closes the last node for good, and returns once its store is dead.
func (c *rangekitCluster) stopLast() error {
	if err := c.client(0).SetPolicy(background, rangekit.Policy{DeadAfter: 3 * time.Second, IgnoreLoad: true}); err != nil {
		return err
	}
	if err := c.nodes[len(c.nodes)-1].Close(); err != nil {
		return err
	}
	err := c.awaitStatus("a store to be dead", func(s rangekit.Status) bool {
		return slices.ContainsFunc(s.Stores, func(s rangekit.StoreInfo) bool { return s.Dead })
	})
	if err != nil {
		return err
	}
	return c.locate()
}
