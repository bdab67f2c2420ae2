package diagnosis

import (
	"testing"
	"time"

	"github.com/rangekit/rangekit"
)

func TestHottestAndLagging(t *testing.T) {
	status := statusOf("b", "c", "d")
	for i, cost := range []float64{5, 0, 9, 1} {
		status.Ranges[i].Load.Cost, status.Stores[i].Load.Cost = cost, cost
	}
	status.Stores[2].Live = false
	status.Ranges[1].Behind, status.Ranges[3].Stuck = notes{2: "it is slow"}, notes{1: "in Apply"}
	c := Of(status)
	if hot := c.HottestRanges(2); len(hot) != 2 || hot[0] != c.Range(3) || hot[1] != c.Range(1) {
		t.Errorf("the hottest ranges are %+v", hot)
	}
	if hot := c.HottestStores(5); len(hot) != 2 || hot[0].ID != 1 || hot[1].ID != 4 {
		t.Errorf("the hottest stores are %+v", hot)
	}
	if lags := c.Lagging(); len(lags) != 2 || lags[0] != (Lag{c.Range(2), 2, "it is slow"}) || lags[1].Store != 1 {
		t.Errorf("the lagging replicas are %+v", lags)
	}
}

func TestHeatKeepsLoadWhereAndWhenItWas(t *testing.T) {
	minute := time.Date(2020, 1, 1, 12, 0, 0, 0, time.UTC)
	samples := []rangekit.LoadSample{
		{Time: minute.Add(-time.Hour), Span: span("", ""), Cost: 1000}, // Too old.
		{Time: minute.Add(-59 * time.Minute), Span: span("", ""), Cost: 40},
		{Time: minute, Span: span("c", "d"), Cost: 100}, // Of a range that has since merged.
		{Time: minute, Span: span("c", ""), Cost: 8},
	}
	c := Of(statusOf("b", "d"))
	for _, now := range []time.Time{minute.Add(30 * time.Second), minute.Add(-5 * time.Minute)} {
		m := c.Heat(samples, now, 10)
		if len(m.Bands) != 4 || m.Max != 104 || !m.Start.Equal(samples[1].Time) {
			t.Fatalf("got %d bands from %v, up to %v", len(m.Bands), m.Start, m.Max)
		}
		for i, want := range []float64{0, 0, 104, 4} {
			if cost := m.Bands[i].Cost; cost[0] != 10 || cost[1] != 0 || cost[Minutes-1] != want {
				t.Errorf("%v has %v", m.Bands[i].Span, cost)
			}
		}
	}
	m := c.Heat(samples, minute, 2)
	if !m.Bands[0].Span.Equal(span("", "c")) || !m.Bands[1].Span.Equal(span("c", "")) || m.Bands[0].Cost[0] != 20 || m.Max != 108 {
		t.Errorf("two bands are %+v", m)
	}
	if m.Shade(0, 8) != 0 || m.Shade(0.001, 8) != 1 || m.Shade(m.Max/4, 8) != 4 || m.Shade(m.Max, 8) != 8 {
		t.Error("the shades do not run from none to the darkest")
	}
}
