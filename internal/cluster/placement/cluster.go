// Package placement decides where replicas and leaders go. It does no I/O and
// reads no clock, and the same input gives the same answer.
//
// Spread plans a scatter, and Cluster plans repair, balance and relief from load. All of them put
// no two replicas on a node, give new replicas only to stores that are live, not
// draining, not full and allowed by the range's goal, and care for a range's
// spread over localities before they care for evenness.
package placement

import (
	"cmp"
	"math"
	"slices"
	"strings"

	"github.com/rangekit/rangekit/rangedesc"
)

// Store is what is known of one store. A store that a descriptor names and the
// caller does not list is taken to be in a short outage.
type Store struct {
	ID       rangedesc.StoreID
	Node     rangedesc.NodeID
	Locality string // In normal form, widest tier first.
	// Live says that it answers now, and Dead that it has been silent for the
	// policy's DeadAfter. A store that is neither is in a short outage: it
	// receives nothing, and repair leaves its replicas alone unless it is draining.
	Live, Dead     bool
	Draining, Full bool
	// Replicas and Leaders count all that it holds, as last reported.
	Replicas, Leaders int
	// Bytes is the size of its replicas. Capacity is that of its disk, and Used how much of that is
	// taken, by anything. A store with no Capacity is taken to have the mean.
	Bytes, Capacity, Used int64
	// Load is the cost of its requests each second. If no store has any, load plays no part.
	Load float64
}

// Footprint is what a range puts on its stores.
type Footprint struct {
	Bytes int64
	// Reads is the load that falls on the leader alone, and Writes that on each replica.
	Reads, Writes float64
}

// load returns what the range adds to the load of the store of its i-th replica, the leader first.
func (f Footprint) load(i int) float64 {
	if i == 0 {
		return f.Reads + f.Writes
	}
	return f.Writes
}

// Goal is what the policy wants of one range. Localities are in normal form,
// and a store matches one if it has every tier of it.
type Goal struct {
	Voters, NonVoters int
	Require           []string // If there are any, each replica's store must match one.
	Prefer            []string // Where the leader prefers to be, best first.
}

// Range is a range to be placed.
type Range struct {
	Desc   rangedesc.Descriptor
	Leader rangedesc.StoreID // Zero if it has none.
	Goal   Goal
	Footprint
	// Steady says that its load has lasted, and Divisible that a split would share it out.
	Steady, Divisible bool
	Pinned            bool                // It stays where it is, but counts.
	Broken            []rangedesc.StoreID // Replicas halted by their own disk or long stuck, which count as dead.
	Stuck             []rangedesc.StoreID // Those that are only stuck. They still vote and keep their logs, so they go only if replaced.
}

// maxDepth is how many tiers are told apart. Any further tiers count as part of the last.
const maxDepth = 5

// extent is the positions [lo, hi) in a list of stores.
type extent struct{ lo, hi int32 }

type store struct {
	Store
	tiers []string
	pos   int // In Cluster.stores, or -1 if the caller did not list it.
	// peers are the stores that share its first tier, its first two, and so on.
	peers    [maxDepth]extent
	siblings extent  // The stores of its node.
	share    [2]int  // What a Spread has given it, by kind.
	weight   float64 // Of its replicas: see Cluster.weigh.
	room     float64 // What it can count on of its disk, as a multiple of the mean.
	reported float64 // Its Load before any move was assumed.
}

// Cluster is a view of the stores for one planning pass. It is not safe for
// concurrent use.
type Cluster struct {
	// Pass varies the lots that Balance draws. If it differs from pass to pass,
	// every gap that can be closed is closed in the end. If it does not, a small
	// one may stay where rules keep the fullest store from giving.
	Pass int
	// Unsettled says that ranges have lately moved or split, which lowers the load that a store gets relief from.
	Unsettled bool

	// stores are sorted by locality and then by node, so that each region, zone
	// or node is one extent.
	stores []*store
	byID   map[rangedesc.StoreID]*store
	depth  int // The tiers in use.
	pools  map[poolKey]*pool
	lowest float64 // No store that can receive a replica has its space at a lower level.

	smallBytes float64 // What an empty range counts as.
	meanLoad   float64 // Zero if load plays no part.
	roomy      bool    // Some open store is not tight.

	cuts   []int32 // Scratch space for cut.
	pieces []extent
}

// NewCluster indexes stores. Of two with the same ID, the first counts.
func NewCluster(stores []Store) *Cluster {
	c := &Cluster{byID: make(map[rangedesc.StoreID]*store, len(stores)), pools: map[poolKey]*pool{}, lowest: math.Inf(1)}
	all := make([]store, len(stores))
	tiers := map[string][]string{"": nil}
	for i, given := range stores {
		if c.byID[given.ID] != nil {
			continue
		}
		if _, split := tiers[given.Locality]; !split {
			tiers[given.Locality] = strings.Split(given.Locality, ",")
		}
		s := &all[i]
		s.Store, s.tiers = given, tiers[given.Locality]
		s.Live = s.Live && !s.Dead
		c.stores, c.byID[s.ID] = append(c.stores, s), s
		c.depth = max(c.depth, min(len(s.tiers), maxDepth))
	}
	c.measureSpace()
	c.measureLoad()
	slices.SortFunc(c.stores, func(a, b *store) int {
		if a.Locality != b.Locality {
			return slices.Compare(a.tiers, b.tiers)
		}
		return cmp.Or(cmp.Compare(a.Node, b.Node), cmp.Compare(a.ID, b.ID))
	})
	for i, s := range c.stores {
		s.pos = i
	}
	for d := range c.depth {
		c.group(func(s *store) *extent { return &s.peers[d] }, func(a, b *store) bool {
			return a.Locality == b.Locality ||
				d < maxDepth-1 && d < min(len(a.tiers), len(b.tiers)) && slices.Equal(a.tiers[:d+1], b.tiers[:d+1])
		})
	}
	c.group(func(s *store) *extent { return &s.siblings }, func(a, b *store) bool { return a.Node == b.Node })
	return c
}

// group sets one extent of each store to the run of stores that are the same as it.
func (c *Cluster) group(field func(*store) *extent, same func(a, b *store) bool) {
	for lo, hi := 0, 0; lo < len(c.stores); lo = hi {
		for hi < len(c.stores) && same(c.stores[lo], c.stores[hi]) {
			hi++
		}
		for _, s := range c.stores[lo:hi] {
			*field(s) = extent{int32(lo), int32(hi)}
		}
	}
}

// storeOf returns the store that holds r, whether or not it was listed.
func (c *Cluster) storeOf(r rangedesc.Replica) *store {
	s := c.byID[r.StoreID]
	if s == nil {
		s = &store{ID: r.StoreID, Node: r.NodeID, pos: -1, room: 1}
		c.byID[s.ID] = s
	}
	return s
}

// Assume accounts for the move of a range in this view. The first voter of each placement
// leads. Swapping them undoes it.
func (c *Cluster) Assume(f Footprint, from, to rangedesc.Placement) {
	c.add(f, to, 1)
	c.add(f, from, -1)
	for _, p := range c.pools {
		for k := range p.trees {
			p.trees[k] = p.trees[k][:0]
		}
	}
}

// add counts a range n more times on the stores of p.
func (c *Cluster) add(f Footprint, p rangedesc.Placement, n int) {
	for i, id := range slices.Concat(p.Voters, p.NonVoters) {
		s := c.byID[id]
		if s == nil {
			continue
		}
		if i == 0 && len(p.Voters) > 0 {
			s.Leaders += n
		}
		s.Replicas += n
		s.Load += float64(n) * f.load(i)
		c.setWeight(s, s.weight+float64(n)*c.weigh(f.Bytes, 1))
	}
}

// open reports whether s takes new replicas.
func (s *store) open() bool { return s.Live && !s.Draining && !s.Full }

// kind is a thing that stores are to have evenly.
type kind int

const (
	replicas kind = iota // A scatter counts these. Balancing goes by space.
	leaders
	space
	load
	kinds // How many there are.
)

// count is for replicas and leaders.
func (s *store) count(k kind) int {
	if k == leaders {
		return s.Leaders
	}
	return s.Replicas
}

// gauge is how much of a kind some stores have, and how much room they have for it.
type gauge struct{ amount, room float64 }

// level is what is to be even.
func (g gauge) level() float64 { return g.amount / g.room }

func (s *store) gauge(k kind) gauge {
	switch k {
	case space:
		return gauge{s.weight, s.room}
	case load:
		return gauge{s.Load, 1}
	default:
		return gauge{float64(s.count(k)), 1}
	}
}

func (s *store) level(k kind) float64 { return s.gauge(k).level() }
