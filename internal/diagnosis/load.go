package diagnosis

import (
	"cmp"
	"slices"

	"github.com/rangekit/rangekit/rangedesc"
)

// HottestRanges returns at most n ranges that have load, the costliest first.
func (c *Cluster) HottestRanges(n int) []*Range {
	return hottest(c.Ranges, n, func(r *Range) float64 { return r.Load.Cost })
}

// HottestStores is like HottestRanges. It leaves out the stores that are not live,
// whose load is only the last heard.
func (c *Cluster) HottestStores(n int) []*Store {
	return hottest(c.Stores, n, func(s *Store) float64 {
		if !s.Live {
			return 0
		}
		return s.Load.Cost
	})
}

func hottest[T any](all []T, n int, cost func(T) float64) []T {
	loaded := slices.DeleteFunc(slices.Clone(all), func(t T) bool { return cost(t) <= 0 })
	slices.SortStableFunc(loaded, func(a, b T) int { return cmp.Compare(cost(b), cost(a)) })
	return loaded[:min(max(n, 0), len(loaded))]
}

// Lag is a live replica that could not take over at once.
type Lag struct {
	Range *Range
	Store rangedesc.StoreID
	Why   string // As in RangeStatus.Behind or RangeStatus.Stuck.
}

// Lagging returns the replicas that are stuck or behind, in key order.
func (c *Cluster) Lagging() (lags []Lag) {
	for _, r := range c.Ranges {
		for _, notes := range []map[rangedesc.StoreID]string{r.Stuck, r.Behind} {
			for _, store := range storesOf(notes) {
				lags = append(lags, Lag{r, store, Clip(notes[store])})
			}
		}
	}
	return lags
}
