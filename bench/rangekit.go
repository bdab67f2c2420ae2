package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	"github.com/rangekit/rangekit"
	"github.com/rangekit/rangekit/kv"
	"github.com/rangekit/rangekit/rangedesc"
	"github.com/rangekit/rangekit/scatter"
)

var (
	// background leaves each call its default deadline.
	background = context.Background()
	everything = rangedesc.Span{}
)

// rangekitCluster is nodes with kv.Machine and default options, so with upkeep on.
type rangekitCluster struct {
	nodes   []*rangekit.Node
	stores  []rangedesc.StoreID // Of each node.
	dials   bool
	dialled *rangekit.Client

	starts [][]byte
	places []place // Of each range.

	onSplit atomic.Pointer[func(before rangedesc.Span)] // If set, is called as each split ends.
}

// place is where a range was last seen or sent.
type place struct {
	leader atomic.Int32        // A host.
	voters []rangedesc.StoreID // The leader's first.
	spares []rangedesc.StoreID // The other stores, longest free first.
}

func openRangekit(hosts int, dials bool) (*rangekitCluster, error) {
	c := &rangekitCluster{nodes: make([]*rangekit.Node, hosts), dials: dials}
	if err := rangekit.Init(hostDir(0)); err != nil {
		return nil, err
	}
	if err := c.start(); err != nil {
		return nil, err
	}
	for _, n := range c.nodes {
		c.stores = append(c.stores, n.StoreIDs()[0])
	}
	return c, c.placeFirstRange()
}

// placeFirstRange leaves it on the first three hosts. Placing it by hand holds
// balancing off for ten seconds, so that ranges split from it start there too.
func (c *rangekitCluster) placeFirstRange() error {
	if err := c.client(0).WaitReplicated(background); err != nil {
		return err
	}
	return c.client(0).Relocate(background, nil, rangedesc.Placement{Voters: c.stores[:voters]})
}

func hostDir(host int) string { return fmt.Sprint("host", host) }

func nodeOptions(host int) rangekit.Options {
	return rangekit.Options{Dirs: []string{hostDir(host)}, Machine: kv.Machine{}}
}

// options are those of a node in this process.
func (c *rangekitCluster) options(host int) rangekit.Options {
	o := nodeOptions(host)
	o.Events.Operation = func(e rangekit.OperationEvent) {
		if observe := c.onSplit.Load(); observe != nil && e.Kind == "split" && e.Err == nil {
			(*observe)(e.Before.Span)
		}
	}
	return o
}

// allowHugeRanges raises the size at which ranges split beyond that of any workload's, and splits none for load.
func (c *rangekitCluster) allowHugeRanges() error {
	return c.client(0).SetPolicy(background, rangekit.Policy{MaxRangeBytes: 4096 * mib, IgnoreLoad: true})
}

// start opens the nodes: new ones in turn, and closed ones together, at their old addresses.
func (c *rangekitCluster) start() (err error) {
	width := 1
	if c.nodes[0] != nil {
		width = len(c.nodes)
	}
	err = each(len(c.nodes), width, func(_ *client, host int) (err error) {
		o := c.options(host)
		if old := c.nodes[host]; old != nil {
			o.Listen = old.Addr()
		} else if host > 0 {
			o.Join = []string{c.nodes[0].Addr()}
		}
		c.nodes[host], err = rangekit.Open(background, o)
		return err
	})
	if err == nil && c.dials {
		c.dialled, err = rangekit.Dial(background, rangekit.DialOptions{Addrs: []string{c.nodes[0].Addr()}})
	}
	return err
}

// client returns a host's own client, unless the workload dials.
func (c *rangekitCluster) client(host int) *rangekit.Client {
	if c.dials {
		return c.dialled
	}
	return c.nodes[host].Client
}

func (c *rangekitCluster) leaderOf(key []byte) int {
	return int(c.places[rangeOf(c.starts, key)].leader.Load())
}

func (c *rangekitCluster) note(p *place, at rangedesc.Placement) {
	p.spares = slices.DeleteFunc(slices.Concat(p.spares, p.voters), func(s rangedesc.StoreID) bool { return slices.Contains(at.Voters, s) })
	p.voters = at.Voters
	p.leader.Store(int32(slices.Index(c.stores, at.Voters[0])))
}

func (c *rangekitCluster) Create(starts [][]byte) error {
	c.starts, c.places = starts, make([]place, len(starts))
	if len(starts) == 1 {
		return nil
	}
	return c.client(0).Split(background, starts[1:]...)
}

// Settle spreads the leaders at once, as balancing otherwise would in mid-measurement.
// With spare hosts, spreading is the workload's to do.
func (c *rangekitCluster) Settle() error {
	if len(c.stores) == voters {
		if _, err := c.client(0).Scatter(background, everything, scatter.Options{}); err != nil {
			return err
		}
	}
	if err := c.client(0).WaitReplicated(background); err != nil {
		return err
	}
	return c.locate()
}

// locate notes where each range is now.
func (c *rangekitCluster) locate() error {
	ranges, err := c.client(0).Ranges(background, everything)
	if err != nil {
		return err
	} else if len(ranges) != len(c.places) {
		return fmt.Errorf("there are %d ranges, and %d were made", len(ranges), len(c.places))
	}
	for i, r := range ranges {
		c.places[i].voters, c.places[i].spares = nil, c.stores
		c.note(&c.places[i], r.Desc.Placement(r.Leader))
	}
	return nil
}

func (c *rangekitCluster) Sleep() error {
	return c.awaitStatus("every range to sleep", func(s rangekit.Status) bool {
		return !slices.ContainsFunc(s.Ranges, func(r rangekit.RangeStatus) bool { return !r.Asleep })
	})
}

func (c *rangekitCluster) awaitStatus(what string, reached func(rangekit.Status) bool) error {
	for range 240 {
		status, err := c.client(0).Status(background, everything)
		if err != nil || reached(status) {
			return err
		}
		time.Sleep(250 * time.Millisecond)
	}
	return fmt.Errorf("waited a minute for %s", what)
}

func (c *rangekitCluster) Put(key, value []byte) error {
	return kv.New(c.client(c.leaderOf(key))).Put(background, key, value)
}

func (c *rangekitCluster) delete(key []byte) error {
	return kv.New(c.client(c.leaderOf(key))).Delete(background, key)
}

func (c *rangekitCluster) Get(key []byte) ([]byte, error) {
	value, _, err := kv.New(c.client(c.leaderOf(key))).Get(background, key)
	return value, err
}

func (c *rangekitCluster) Move(key []byte, which role) error {
	p := &c.places[rangeOf(c.starts, key)]
	to := rangedesc.Placement{Voters: []rangedesc.StoreID{p.voters[0], p.voters[2], p.spares[0]}}
	if which == leader {
		to.Voters = []rangedesc.StoreID{p.spares[0], p.voters[1], p.voters[2]}
	}
	if err := c.client(c.leaderOf(key)).Relocate(background, key, to); err != nil {
		return err
	}
	c.note(p, to)
	return nil
}

func (c *rangekitCluster) Scan(visit func(key, value []byte) error) error {
	if _, err := c.client(0).CheckConsistency(background, everything); err != nil {
		return err
	}
	return c.scan(c.leaderOf(keyOf(0)), 0, visit)
}

// scan visits the first pairs, or all if the limit is zero.
func (c *rangekitCluster) scan(host, limit int, visit func(key, value []byte) error) error {
	for pair, err := range kv.New(c.client(host)).Scan(background, everything, limit) {
		if err == nil {
			err = visit(pair.Key, pair.Value)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (c *rangekitCluster) Close() (err error) {
	if c.dials {
		err = c.dialled.Close()
	}
	for _, n := range c.nodes {
		err = errors.Join(err, n.Close())
	}
	return err
}
