package statuspage

import (
	"time"

	"github.com/rangekit/rangekit"
	"github.com/rangekit/rangekit/internal/diagnosis"
	"github.com/rangekit/rangekit/rangedesc"
)

const (
	heatBands  = 16
	heatShades = 6 // As in the style sheet.
)

// loadView is the part of the overview on load and lag.
type loadView struct {
	Ranges  []*diagnosis.Range // The hottest.
	Stores  []*diagnosis.Store
	Lagging []diagnosis.Lag

	Bands  []heatBand // Nil if the last hour had no load.
	Max    float64
	Times  []time.Time // Of the heat map's first, middle and last minutes.
	NoHeat string      // Why the last hour could not be read.
}

// heatBand is a row of the heat map.
type heatBand struct {
	Span  rangedesc.Span
	Cells []heatCell // Only the minutes that had load.
}

type heatCell struct {
	Minute, Shade int
	Time          time.Time
	Cost          float64
}

func (s *survey) load(samples []rangekit.LoadSample, err error) *loadView {
	v := &loadView{Ranges: s.HottestRanges(shownFew), Stores: s.HottestStores(shownFew), Lagging: s.Lagging()}
	if err != nil {
		v.NoHeat = err.Error()
		return v
	}
	heat := s.Heat(samples, s.At, heatBands)
	if heat.Max == 0 {
		return v
	}
	at := func(minute int) time.Time { return heat.Start.Add(time.Duration(minute) * time.Minute) }
	v.Max = heat.Max
	v.Times = []time.Time{at(0), at(diagnosis.Minutes / 2), at(diagnosis.Minutes - 1)}
	for _, band := range heat.Bands {
		b := heatBand{Span: band.Span}
		for minute, cost := range band.Cost {
			if cost > 0 {
				b.Cells = append(b.Cells, heatCell{minute, heat.Shade(cost, heatShades), at(minute), cost})
			}
		}
		v.Bands = append(v.Bands, b)
	}
	return v
}
