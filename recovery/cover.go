package recovery

import (
	"bytes"
	"cmp"
	"slices"
	"sort"

	"github.com/rangekit/rangekit/internal/storage/lineage"
	"github.com/rangekit/rangekit/rangedesc"
	"github.com/rangekit/rangekit/replica"
)

// piece is a part of the key space, and the best that survives of it.
type piece struct {
	span   rangedesc.Span
	source *survivor // Nil if nothing does.
	// own says that the piece is the source's range. If not, the range that the
	// piece belonged to is lost, and the source is an old copy of its keys.
	own bool
	// tied says that it cannot be recovered apart from the piece before it.
	tied bool
}

// survey is all that the survivors have.
type survey struct {
	stores  map[rangedesc.StoreID]Inventory
	byRange map[rangedesc.RangeID][]*survivor // The newest descriptor first.
	stale   map[rangedesc.StoreID]bool        // The stores that are known to be old copies.
	all     []*survivor                       // Likewise.
}

func newSurvey(survivors []Inventory) *survey {
	s := &survey{stores: map[rangedesc.StoreID]Inventory{}, byRange: map[rangedesc.RangeID][]*survivor{}}
	for _, inv := range survivors {
		s.stores[inv.Store()] = inv
		for i := range inv.Replicas {
			s.all = append(s.all, &inv.Replicas[i])
		}
	}
	s.stale = staleAmong(s.stores)
	slices.SortFunc(s.all, func(a, b *survivor) int {
		return cmp.Or(cmp.Compare(b.desc().Generation, a.desc().Generation), compareLogs(b, a), cmp.Compare(a.desc().RangeID, b.desc().RangeID))
	})
	for _, r := range s.all {
		s.byRange[r.desc().RangeID] = append(s.byRange[r.desc().RangeID], r)
	}
	return s
}

// staleAmong returns the stores that were told that they are old copies, or that
// another has heard a later state of.
func staleAmong(stores map[rangedesc.StoreID]Inventory) map[rangedesc.StoreID]bool {
	stale := map[rangedesc.StoreID]bool{}
	for id, inv := range stores {
		stale[id] = stale[id] || inv.Stale
		for _, seen := range inv.Sightings.All {
			if other, survives := stores[seen.Store]; survives && lineage.Lacks(other.Lineage, seen.Run) {
				stale[seen.Store] = true
			}
		}
	}
	return stale
}

// compareLogs is Raft's order of logs, made total.
func compareLogs(a, b *survivor) int {
	return cmp.Or(cmp.Compare(a.Last.Term, b.Last.Term), cmp.Compare(a.Last.Index, b.Last.Index), cmp.Compare(a.Applied, b.Applied), cmp.Compare(b.Store, a.Store))
}

// mostAdvanced returns the replica of a range with the longest log, which has
// every committed write that any has. A transaction that it has not applied will
// be void, so it must not be behind on a split or a merge that another has applied.
func (s *survey) mostAdvanced(id rangedesc.RangeID) *survivor {
	newest := s.byRange[id][0]
	best := newest
	for _, r := range s.byRange[id] {
		behind := slices.ContainsFunc(r.States, func(st replica.State) bool {
			return st.Desc.Generation <= newest.desc().Generation && !st.Desc.Span.Equal(newest.desc().Span)
		})
		if !behind && compareLogs(r, best) > 0 {
			best = r
		}
	}
	return best
}

// cover tiles the key space. Each part goes to the newest descriptor that has it.
func (s *survey) cover() []piece {
	cuts := [][]byte{nil}
	for _, r := range s.all {
		cuts = append(cuts, r.desc().Span.Start, r.desc().Span.End)
	}
	cuts = slices.CompactFunc(slices.SortedFunc(slices.Values(cuts), bytes.Compare), bytes.Equal)
	cells := make([]piece, len(cuts))
	for i, cut := range cuts {
		if cells[i].span.Start = cut; i > 0 {
			cells[i-1].span.End = cut
		}
	}
	for _, r := range s.all {
		source, isNewest := r, r == s.byRange[r.desc().RangeID][0]
		if isNewest {
			source = s.mostAdvanced(r.desc().RangeID)
		}
		own := isNewest // Until the first cell that a newer range has.
		for i, end := within(cells, r.desc().Span); i < end; i++ {
			if own = own && cells[i].source == nil; cells[i].source == nil {
				cells[i].source, cells[i].own = source, own
			}
		}
	}
	pieces := cells[:1]
	for _, cell := range cells[1:] {
		if last := &pieces[len(pieces)-1]; last.source == cell.source && last.own == cell.own {
			last.span.End = cell.span.End
		} else {
			pieces = append(pieces, cell)
		}
	}
	s.tie(pieces)
	return pieces
}

// within returns the positions [first, end) of the pieces that overlap span.
func within(pieces []piece, span rangedesc.Span) (first, end int) {
	first = sort.Search(len(pieces), func(i int) bool { return pieces[i].span.EndsAfter(span.Start) })
	return first, sort.Search(len(pieces), func(i int) bool { return !span.EndsAfter(pieces[i].span.Start) })
}

// tie joins the pieces that one replica spans, since it has yet to split or be
// merged, and the two sides of each open merge.
func (s *survey) tie(pieces []piece) {
	for _, r := range s.all {
		if self, _ := r.desc().OnStore(r.Store); s.byRange[r.desc().RangeID][0].desc().Removed(self.ReplicaID) {
			continue
		}
		first, end := within(pieces, r.desc().Span)
		for _, st := range r.States {
			if st.FrozenBy != 0 {
				pieces[first].tied = true
			}
			if st.Merge != nil && end < len(pieces) {
				pieces[end].tied = true
			}
		}
		for i := first + 1; i < end; i++ {
			pieces[i].tied = true
		}
	}
}

// healthy reports whether a piece's range has lost nothing: the survivors that are
// no old copies are a quorum of its configuration, and of any that it may be on its way to.
func (s *survey) healthy(p piece) bool {
	if !p.own {
		return false
	}
	id := p.source.desc().RangeID
	up := func(r rangedesc.Replica) bool {
		inv, survives := s.stores[r.StoreID]
		return survives && !s.stale[r.StoreID] && inv.Floors[id] <= r.ReplicaID
	}
	for _, r := range s.byRange[id] {
		for _, st := range r.States {
			if st.Desc.Generation >= s.byRange[id][0].desc().Generation && !st.Desc.HasQuorum(up) {
				return false
			}
		}
	}
	return true
}

// sound reports whether a piece's range can go on as it is. A replica on an old copy
// has forgotten its promises, so it must not vote again even beside a quorum.
func (s *survey) sound(p piece) bool {
	if !s.healthy(p) {
		return false
	}
	for _, r := range s.byRange[p.source.desc().RangeID] {
		for _, st := range r.States {
			if slices.ContainsFunc(st.Desc.Replicas, func(member rangedesc.Replica) bool { return s.stale[member.StoreID] }) {
				return false
			}
		}
	}
	return true
}
