package main

import (
	"time"

	"github.com/rangekit/rangekit/internal/diagnosis"
	"github.com/rangekit/rangekit/rangedesc"
)

// topJSON is what "top --json" prints.
type topJSON struct {
	Time          time.Time            `json:"time"`
	State         string               `json:"state"`
	Summary       string               `json:"summary"`
	Protocol      int                  `json:"protocol"`
	Ranges        int                  `json:"ranges"`
	Problems      []string             `json:"problems"`
	Stores        []storeJSON          `json:"stores"`
	HottestStores []rangedesc.StoreID  `json:"hottest_stores"`
	HottestRanges []diagnosedRangeJSON `json:"hottest_ranges"`
	Behind        []lagJSON            `json:"behind"`
	Heat          heatJSON             `json:"heat"`
}

type lagJSON struct {
	Range rangedesc.RangeID `json:"range"`
	Store rangedesc.StoreID `json:"store"`
	Why   string            `json:"why"`
}

type heatJSON struct {
	Start time.Time  `json:"start"` // Of the first minute.
	Bands []bandJSON `json:"bands"`
	Error string     `json:"error,omitempty"`
}

type bandJSON struct {
	spanJSON
	Cost [diagnosis.Minutes]float64 `json:"cost"`
}

func (s *survey) json(e encoding) topJSON {
	state, summary := s.Verdict()
	heat := s.Heat(s.history, s.time, mostBands)
	return topJSON{
		Time: s.time.UTC(), State: state.String(), Summary: summary, Protocol: s.protocol, Ranges: len(s.Ranges),
		Problems:      each(s.Problems, func(p *diagnosis.Problem) string { return describeProblem(p, e.boundsIn(s.Cluster)) }),
		Stores:        each(s.Stores, storeAsJSON),
		HottestStores: each(s.HottestStores(len(s.Stores)), func(store *diagnosis.Store) rangedesc.StoreID { return store.ID }),
		HottestRanges: each(s.HottestRanges(mostHotRanges), e.diagnosedRangeJSON),
		Behind:        each(s.Lagging(), func(lag diagnosis.Lag) lagJSON { return lagJSON{lag.Range.Desc.RangeID, lag.Store, lag.Why} }),
		Heat: heatJSON{
			Start: heat.Start.UTC(), Error: errorText(s.historyErr),
			Bands: each(heat.Bands, func(b diagnosis.Band) bandJSON { return bandJSON{e.spanJSON(b.Span), b.Cost} }),
		},
	}
}
