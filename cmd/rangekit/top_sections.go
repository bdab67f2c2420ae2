package main

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/rivo/uniseg"

	"github.com/rangekit/rangekit/internal/diagnosis"
)

// The most that top shows, however much room it has.
const (
	mostHotRanges = 20
	mostBands     = 16
)

// versions gives the form: Protocol 2. Versions: v1.0.0 on 1 store, v1.1.0 on 2 stores.
func (f frame) versions() string {
	stores := map[string]int{}
	for _, s := range f.Stores {
		if s.Live {
			stores[cmp.Or(s.Version, "unknown")]++
		}
	}
	versions := each(slices.Sorted(maps.Keys(stores)), func(v string) string { return v + " on " + count(stores[v], "store") })
	return fmt.Sprintf("Protocol %d. Versions: %s.", f.protocol, cmp.Or(strings.Join(versions, ", "), "no store is live"))
}

// firstExpiry names the certificate that expires first, of the stores that are in use. It is empty without TLS.
func (f frame) firstExpiry() string {
	stores := slices.DeleteFunc(slices.Clone(f.Stores), func(s *diagnosis.Store) bool {
		return s.CertificateExpires.IsZero() || !s.Live && !s.State.Failure()
	})
	if len(stores) == 0 {
		return ""
	}
	s := slices.MinFunc(stores, func(a, b *diagnosis.Store) int { return a.CertificateExpires.Compare(b.CertificateExpires) })
	return fmt.Sprintf("First certificate to expire: %v, on %s (%s).", s.ID,
		s.CertificateExpires.Format(time.DateOnly), humanize.RelTime(s.CertificateExpires, f.time, "ago", "from now"))
}

func (f frame) problems() section {
	bounds := f.encoding.boundsIn(f.Cluster)
	return tableOf(`PROBLEMS, for which "rangekit ranges" says what to do`, f.Problems, func(p *diagnosis.Problem) string { return describeProblem(p, bounds) })
}

// stores has first those that are failing or draining, and then the hottest.
func (f frame) stores() section {
	urgent := slices.DeleteFunc(slices.Clone(f.Stores), func(s *diagnosis.Store) bool {
		return !s.State.Failure() && s.State != diagnosis.Draining
	})
	var stores []*diagnosis.Store
	for _, s := range slices.Concat(urgent, f.HottestStores(len(f.Stores)), f.Stores) {
		if !slices.Contains(stores, s) {
			stores = append(stores, s)
		}
	}
	return tableOf("STORE\tLOAD\tREPLICAS\tLEADERS\tDATA\tDISK\tSTATE", stores, func(s *diagnosis.Store) string {
		state := storeState(s)
		if hasOldFigures(s) {
			state += " (last heard)"
		}
		return row(s.ID, heard(s, diagnosis.Rate(s.Load.Cost)), replicaCount(s), heard(s, s.Leaders),
			heard(s, bytesText(s.Bytes)), heard(s, fmt.Sprintf("%.0f%%", 100*s.DiskUsed())), state)
	})
}

func (f frame) hottestRanges() section {
	bounds := f.encoding.boundsIn(f.Cluster)
	return tableOf("HOT RANGE\tLOAD\tREADS/S\tWRITES/S\tLEADER\tSIZE\tKEYS", f.HottestRanges(mostHotRanges), func(r *diagnosis.Range) string {
		start, end := bounds(r.Desc.Span)
		keys := "[" + start + ", " + end + ")"
		if r.Indivisible != "" {
			keys += ", which no split would divide: " + r.Indivisible
		}
		leader := "-"
		if r.Leader != 0 {
			leader = r.Leader.String()
		}
		return row(r.Desc.RangeID, diagnosis.Rate(r.Load.Cost), diagnosis.Rate(r.Load.Reads), diagnosis.Rate(r.Load.Writes), leader, bytesText(r.Bytes), keys)
	})
}

func (f frame) lagging() section {
	return tableOf("BEHIND\tON\tWHY", f.Lagging(), func(lag diagnosis.Lag) string { return row(lag.Range.Desc.RangeID, lag.Store, lag.Why) })
}

// heatMap has a row for each band of keys and a column for each minute. With less room
// its bands are wider, and it leaves out the oldest minutes.
func (f frame) heatMap() section {
	note := func(text string) section {
		return section{1, func(int) []string { return []string{"LOAD IN THE LAST HOUR", harmless(text)} }}
	}
	if f.historyErr != nil {
		return note("It could not be read: " + f.historyErr.Error())
	}
	if len(f.history) == 0 {
		return note("None.")
	}
	return section{min(mostBands, len(f.Ranges)+len(f.Gaps)), func(n int) []string {
		const narrowestLabel = 12
		heat := f.Heat(f.history, f.time, n)
		minutes := min(diagnosis.Minutes, max(f.width-narrowestLabel-len("|| "), 1))
		bounds := f.encoding.boundsIn(f.Cluster)
		lines := []string{heatHeading(heat, minutes)}
		for _, band := range heat.Bands {
			start, _ := bounds(band.Span)
			cells := each(band.Cost[diagnosis.Minutes-minutes:], func(cost float64) string { return shades[heat.Shade(cost, len(shades)-1)] })
			lines = append(lines, "|"+strings.Join(cells, "")+"| "+start)
		}
		return lines
	}}
}

// shades go from no load to the greatest.
var shades = [...]string{" ", "░", "▒", "▓", "█"}

// heatHeading ends its minutes with "now", above the newest.
func heatHeading(heat diagnosis.HeatMap, minutes int) string {
	title := fmt.Sprintf("LOAD IN THE LAST %d MINUTES (%s is %s)", minutes, shades[len(shades)-1], diagnosis.Rate(heat.Max))
	gap := max(minutes+1-uniseg.StringWidth(title)-len("now"), 1)
	return title + strings.Repeat(" ", gap) + "now  FROM KEY"
}
