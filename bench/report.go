package main

import (
	"cmp"
	"fmt"
	"math"
	"os"
	"regexp"
	"runtime"
	"slices"
	"strconv"
	"strings"

	"github.com/dustin/go-humanize"
)

// unit is how a figure is written, and which way is better.
type unit struct {
	suffix       string
	moreIsBetter bool
}

var (
	perSecond      = unit{"/s", true}
	movesPerSecond = unit{" moves/s", true}
	mibPerSecond   = unit{" MiB/s", true}
	millis         = unit{" ms", false}
	seconds        = unit{" s", false}
	ofACore        = unit{"% of a core", false}
	percent        = unit{"%", false}
	multiple       = unit{"x", false}
	kibibytes      = unit{" KiB", false}
	mebibytes      = unit{" MiB", false}
	count          = unit{"", false}
)

func (u unit) format(v float64) string { return number(v) + u.suffix }

// ratio returns how many times better a is than b.
func (u unit) ratio(a, b float64) float64 {
	if u.moreIsBetter {
		return a / b
	}
	return b / a
}

// number keeps three significant digits.
func number(v float64) string {
	rounded, _ := strconv.ParseFloat(strconv.FormatFloat(v, 'g', 3, 64), 64) // It was just formatted.
	return humanize.Commaf(rounded)
}

// summary describes one run.
func (w workload) summary(f figures) string {
	var parts []string
	for _, r := range w.rows {
		parts = append(parts, r.figure+" "+r.unit.format(f[r.figure]))
	}
	return strings.Join(parts, ", ")
}

// median is NaN if no run recorded the figure.
func (got results) median(s series, figure string) float64 {
	var samples []float64
	for _, f := range got[s] {
		if v, ok := f[figure]; ok {
			samples = append(samples, v)
		}
	}
	if len(samples) == 0 {
		return math.NaN()
	}
	return median(samples)
}

// best returns a side's series with the best median in the first row, among those
// that ran most often. So one lucky run does not beat a median of three.
func (got results) best(w workload, of side) (best series) {
	first := w.rows[0]
	for s, runs := range got {
		if s.workload != w.name || s.side != of {
			continue
		}
		lead := first.unit.ratio(got.median(s, first.figure), got.median(best, first.figure))
		if cmp.Or(cmp.Compare(len(runs), len(got[best])), cmp.Compare(lead, 1), cmp.Compare(best.procs, s.procs)) > 0 {
			best = s
		}
	}
	return best
}

const absent = "–"

func (p plan) report(got results) string {
	var rivals []string
	for _, w := range p.workloads {
		if name := w.rival().title(); name != "" && !slices.Contains(rivals, name) {
			rivals = append(rivals, name)
		}
	}
	rival := strings.Join(rivals, " or ")
	header := []string{"Work", "rangekit", rival, "Ratio", "Target", "Result", rival + "'s expected figure"}
	table := [][]string{header, slices.Repeat([]string{"---"}, len(header))}
	for _, w := range p.workloads {
		for _, r := range w.rows {
			table = append(table, got.cells(w, r))
		}
	}
	text := "\n"
	for _, cells := range table {
		if len(rivals) == 0 {
			cells = slices.Concat(cells[:2], cells[3:6])
		}
		text += "| " + strings.Join(cells, " | ") + " |\n"
	}
	text += "\nA figure is the median at that side's best GOMAXPROCS, which is in brackets. A ratio above 1 is in rangekit's favour.\n"
	if p.quick {
		text += "This was a quick run, on tiny inputs: the figures mean nothing.\n"
	}
	return text + "\n" + hardware() + "\n"
}

// cells is one line of the table. A figure that is missing is NaN, and so is its ratio.
func (got results) cells(w workload, r row) []string {
	figure := func(of side) (float64, string) {
		s := got.best(w, of)
		if v := got.median(s, r.figure); !math.IsNaN(v) {
			return v, fmt.Sprintf("%s (%d)", r.unit.format(v), s.procs)
		}
		return math.NaN(), absent
	}
	our, ourText := figure(ours)
	their, theirText := figure(w.rival())

	base, against := their, ""
	if r.versus.figure != "" {
		other, _ := workloadNamed(cmp.Or(r.versus.workload, w.name))
		base = got.median(got.best(other, ours), r.versus.figure)
		against = " of rangekit's " + cmp.Or(r.versus.workload, "figure "+r.versus.figure)
	}
	ratio, ratioText := r.unit.ratio(our, base), absent
	if !math.IsNaN(ratio) {
		ratioText = number(ratio) + "x"
	}

	target, result := absent, absent
	switch {
	case r.times != 0:
		target, result = number(r.times)+"x"+against, verdict(ratio/r.times, "met", "**missed**")
	case r.limit != 0:
		target, result = "at most "+r.unit.format(r.limit), verdict(r.unit.ratio(our, r.limit), "met", "**missed**")
	}
	return []string{r.title, ourText, theirText, ratioText, target, result, r.fairness(their)}
}

// fairness says whether the rival did at least as well as the worse end of its range.
func (r row) fairness(their float64) string {
	low, high := r.expected[0], r.expected[1]
	if high == 0 {
		return absent
	}
	span, worse := r.unit.format(high), high
	if low != high {
		span = number(low) + "–" + span
	}
	if r.unit.moreIsBetter {
		worse = low
	}
	return span + ": " + verdict(r.unit.ratio(their, worse), "reached", "**not reached**")
}

// verdict judges the share of a goal that was achieved.
func verdict(share float64, yes, no string) string {
	switch {
	case math.IsNaN(share):
		return absent
	case share >= 1:
		return yes
	default:
		return no
	}
}

// hardware leaves out what the system does not tell.
func hardware() string {
	field := func(file, name string) string {
		text, _ := os.ReadFile(file)
		if m := regexp.MustCompile(`(?m)^` + name + `\s*:\s*(.+)`).FindSubmatch(text); m != nil {
			return string(m[1])
		}
		return ""
	}
	parts := []string{fmt.Sprint(runtime.NumCPU(), " cores")}
	if model := field("/proc/cpuinfo", "model name"); model != "" {
		parts[0] += " of " + model
	}
	if n, err := strconv.ParseFloat(strings.TrimSuffix(field("/proc/meminfo", "MemTotal"), " kB"), 64); err == nil {
		parts = append(parts, number(n/mib)+" GiB of memory")
	}
	return "Hardware: " + strings.Join(append(parts, runtime.GOOS+"/"+runtime.GOARCH, runtime.Version()), ", ") + "."
}
