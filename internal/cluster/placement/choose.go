package placement

import (
	"math"
	"slices"

	"github.com/rangekit/rangekit/rangedesc"
)

// vacancy describes a replica that needs a store.
type vacancy struct {
	voter bool
	held  func(*store) bool // Which of the range's present stores may fill it.
	pool  *pool             // The other stores that may, if any.
	order order             // Decides among stores that give the same spread.
	// sticky says that order puts every present store before every other, so
	// that the pool needs a look only where it would improve the spread.
	sticky bool
}

// choose returns the best store to add to l, or nil. It is the one that gives
// the widest spread, and of those the first in order. A store that the range
// shuns gets a new replica only if no other store will do.
func (r *subject) choose(l layout, v vacancy) *store {
	rivals := l.stores
	if v.voter {
		rivals = rivals[:l.voters]
	}
	var best *store
	least := int64(math.MaxInt64)
	consider := func(s *store, near int64) {
		if (near < least || near == least && v.order(s, best) < 0) && !l.onNode(s, nil) {
			best, least = s, near
		}
	}
	for _, s := range r.now.stores {
		if v.held(s) {
			consider(s, r.c.nearness(s, rivals))
		}
	}
	if v.pool == nil || v.sticky && least == 0 {
		return best
	}
	pieces := r.c.cut(v.pool, l.stores)
	search := func(shunned bool) {
		for _, e := range pieces {
			stores := v.pool.stores[e.lo:e.hi]
			near := r.c.nearness(stores[0], rivals)
			if near > least || near == least && v.sticky && r.now.has(best) {
				continue
			}
			for _, s := range stores {
				if !r.now.has(s) && r.shuns(s) == shunned && !slices.Contains(r.Broken, s.ID) {
					consider(s, near)
				}
			}
		}
	}
	if search(false); best == nil && len(r.avoid) > 0 {
		search(true)
	}
	return best
}

// fill adds stores to l until it has n in the vacancy's role, or none is left.
func (r *subject) fill(l *layout, n int, v vacancy) {
	for l.count(v.voter) < n {
		s := r.choose(*l, v)
		if s == nil {
			return
		}
		l.seat(s, v.voter)
	}
}

// makeDo is fill from the stores that hold a replica already, the fittest first,
// for when the sound ones have run out. It promotes none of them.
func (r *subject) makeDo(l *layout, n int, voter bool, o order) {
	for worst := sound; worst <= lost; worst++ {
		r.fill(l, n, vacancy{voter: voter, order: o, held: func(s *store) bool {
			return r.standing(s) == worst && (!voter || r.now.votes(s))
		}})
	}
}

func (l layout) count(voter bool) int {
	if voter {
		return l.voters
	}
	return len(l.stores) - l.voters
}

// hash stands in for chance. Nodes that do not talk to each other use it to
// make different choices for different ranges.
func hash(id rangedesc.RangeID, salt ...int) uint64 {
	const golden = 0x9e3779b97f4a7c15
	h := uint64(id) * golden
	for _, s := range salt {
		h = (h ^ uint64(s)) * golden
		h = (h ^ h>>32) * golden
		h ^= h >> 29
	}
	return h
}
