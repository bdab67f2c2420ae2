package placement

import (
	"slices"
	"strings"
)

// pool is the open stores that match some localities, in the Cluster's order.
type pool struct {
	stores []*store
	before []int32 // For each position in Cluster.stores, how many of these precede it.
	// trees are segment trees over stores, by kind. One is empty until it is
	// needed, and again when the counts change.
	trees [kinds][]census
}

type poolKey struct{ require, within string }

// pool returns the open stores that g allows and that match the locality within.
func (c *Cluster) pool(g *Goal, within string) *pool {
	key := poolKey{strings.Join(g.Require, "\n"), within}
	p := c.pools[key]
	if p == nil {
		p = &pool{before: make([]int32, len(c.stores)+1)}
		for i, s := range c.stores {
			if s.open() && g.allows(s) && s.in(within) {
				p.stores = append(p.stores, s)
			}
			p.before[i+1] = int32(len(p.stores))
		}
		c.pools[key] = p
	}
	return p
}

// cut divides p at the edges of the localities of taken, and leaves out their
// nodes. The stores of a piece, an extent of p.stores, are all equally near to
// each of taken. The number of pieces does not depend on the size of the
// cluster. The result is valid until the next call.
func (c *Cluster) cut(p *pool, taken []*store) []extent {
	cuts := append(c.cuts[:0], 0, int32(len(c.stores)))
	for _, s := range taken {
		cuts = append(cuts, s.siblings.lo, s.siblings.hi)
		for _, e := range s.peers[:c.depth] {
			cuts = append(cuts, e.lo, e.hi)
		}
	}
	slices.Sort(cuts)
	c.cuts, c.pieces = cuts, c.pieces[:0]
	for i, lo := range cuts[:len(cuts)-1] {
		e := extent{p.before[lo], p.before[cuts[i+1]]}
		if e.lo < e.hi && !slices.ContainsFunc(taken, func(s *store) bool { return s.siblings == p.stores[e.lo].siblings }) {
			c.pieces = append(c.pieces, e)
		}
	}
	return c.pieces
}

// nth returns the i-th store of some pieces.
func (p *pool) nth(pieces []extent, i int) *store {
	for i >= int(pieces[0].hi-pieces[0].lo) {
		i, pieces = i-int(pieces[0].hi-pieces[0].lo), pieces[1:]
	}
	return p.stores[int(pieces[0].lo)+i]
}

// census sums up some stores' gauges of one kind.
type census struct {
	n                 int
	sum               gauge
	emptiest, fullest *store
}

// fuller is a total order, so that nodes with the same figures agree on it.
func fuller(a, b *store, k kind) bool {
	x, y := a.level(k), b.level(k)
	return x > y || x == y && a.ID < b.ID
}

func (a census) plus(b census, k kind) census {
	if a.n == 0 || b.n > 0 && fuller(a.emptiest, b.emptiest, k) {
		a.emptiest = b.emptiest
	}
	if a.n == 0 || b.n > 0 && fuller(b.fullest, a.fullest, k) {
		a.fullest = b.fullest
	}
	a.n += b.n
	a.sum = gauge{a.sum.amount + b.sum.amount, a.sum.room + b.sum.room}
	return a
}

// census sums up some pieces in logarithmic time.
func (p *pool) census(k kind, pieces ...extent) (sum census) {
	n := len(p.stores)
	if len(p.trees[k]) == 0 {
		tree := slices.Grow(p.trees[k], 2*n)[:2*n]
		for i, s := range p.stores {
			tree[n+i] = census{1, s.gauge(k), s, s}
		}
		for i := n - 1; i > 0; i-- {
			tree[i] = tree[2*i].plus(tree[2*i+1], k)
		}
		p.trees[k] = tree
	}
	for _, e := range pieces {
		for lo, hi := int(e.lo)+n, int(e.hi)+n; lo < hi; lo, hi = (lo+1)/2, hi/2 {
			if lo%2 == 1 {
				sum = sum.plus(p.trees[k][lo], k)
			}
			if hi%2 == 1 {
				sum = sum.plus(p.trees[k][hi-1], k)
			}
		}
	}
	return sum
}
