// Package diagnosis judges a [rangekit.Status]: what is wrong with each range and
// store, why, and what to do about it. The status page and the command both show
// its words, so they never disagree. It does no I/O, and uses only the public API.
//
// Its texts may quote an error of a disk or of a state machine. They are bounded and
// are valid UTF-8, and the caller escapes them for a page or a terminal.
package diagnosis

import (
	"cmp"
	"slices"
	"strings"

	"github.com/rangekit/rangekit"
	"github.com/rangekit/rangekit/rangedesc"
)

// Cluster is one Status with its diagnosis. Nothing changes it after Of, so
// goroutines may share it.
type Cluster struct {
	Stores []*Store // In order of ID.
	Ranges []*Range // In key order.
	// Gaps is Status.Unknown: the keys that are in none of Ranges, not even a silent one.
	Gaps []rangedesc.Span
	// Problems has every range that has a problem, and the gaps, worst first.
	Problems []*Problem

	stores map[rangedesc.StoreID]*Store
	ranges map[rangedesc.RangeID]*Range
	bounds [][]byte // Of Ranges, in order, each once. It lacks the ends of the key space.
	// recordUnavailable says that the first range cannot serve. It holds the cluster record, which a drain changes.
	recordUnavailable bool
}

// Problem is one diagnosis and the ranges that have it. One dead store is then one
// problem, however many ranges it held.
type Problem struct {
	Findings []Finding // Worst first, and never empty.
	// One of these two is set.
	Ranges []*Range
	Gaps   []rangedesc.Span
}

// State is that of the worst finding.
func (p *Problem) State() State { return p.Findings[0].State }

// Of diagnoses status. What it says of ranges holds for the status of any span. What
// it says of a drain, and Store.Ranges, need the status of the whole key space.
func Of(status rangekit.Status) *Cluster {
	c := &Cluster{Gaps: status.Unknown, ranges: map[rangedesc.RangeID]*Range{}, stores: map[rangedesc.StoreID]*Store{}}
	c.Stores = judgeStores(status)
	for _, s := range c.Stores {
		c.stores[s.ID] = s
	}
	c.recordUnavailable = len(status.Unknown) > 0 && len(status.Unknown[0].Start) == 0 ||
		len(status.Ranges) > 0 && status.Ranges[0].Desc.RangeID == 1 && status.Ranges[0].Unavailable
	for i, reported := range status.Ranges {
		r := c.judgeRange(reported)
		r.Index = i
		c.Ranges = append(c.Ranges, r)
		c.ranges[r.Desc.RangeID] = r
		c.bounds = append(c.bounds, r.Desc.Span.Start, r.Desc.Span.End)
	}
	c.bounds = distinctKeys(c.bounds)
	c.Problems = c.problems()
	return c
}

// Range returns nil if the status has no such range.
func (c *Cluster) Range(id rangedesc.RangeID) *Range { return c.ranges[id] }

// Store never returns nil. A store that the status does not list counts as down.
func (c *Cluster) Store(id rangedesc.StoreID) *Store {
	return cmp.Or(c.stores[id], &Store{ID: id, State: Down})
}

func (c *Cluster) problems() (problems []*Problem) {
	if len(c.Gaps) > 0 {
		problems = append(problems, &Problem{Findings: []Finding{c.judgeGaps()}, Gaps: c.Gaps})
	}
	byText := map[string]*Problem{}
	for _, r := range c.Ranges {
		if !r.State.Problem() {
			continue
		}
		var text strings.Builder
		for _, f := range r.Findings {
			text.WriteString(f.Why + "\n" + f.Advice + "\n")
		}
		p := byText[text.String()]
		if p == nil {
			p = &Problem{Findings: r.Findings}
			byText[text.String()] = p
			problems = append(problems, p)
		}
		p.Ranges = append(p.Ranges, r)
	}
	slices.SortStableFunc(problems, func(a, b *Problem) int { return cmp.Compare(b.State(), a.State()) })
	return problems
}

// Advice returns what to do about the problems that are at least as bad as least,
// worst first, and each thing once. With Unavailable, it is the advice for an
// ErrUnavailable. It is empty if no range is that bad.
func (c *Cluster) Advice(least State) (advice []string) {
	for _, p := range c.Problems {
		for _, f := range p.Findings {
			if p.State() >= least && f.Advice != "" && !slices.Contains(advice, f.Advice) {
				advice = append(advice, f.Advice)
			}
		}
	}
	return advice
}

// Verdict names the worst that is true of the cluster, as a headline.
func (c *Cluster) Verdict() (State, string) {
	var unavailable, unhealthy, failures int
	for _, r := range c.Ranges {
		if r.Unavailable {
			unavailable++
		} else if r.State.Problem() {
			unhealthy++
		}
	}
	for _, s := range c.Stores {
		if s.State.Failure() {
			failures++
		}
	}
	switch {
	case unavailable > 0 && len(c.Gaps) > 0:
		return Unavailable, "More than " + Count(unavailable, "range") + " cannot serve"
	case unavailable > 0:
		return Unavailable, Count(unavailable, "range") + " cannot serve"
	case len(c.Gaps) > 0:
		return Unavailable, "Some keys have no replica that answers"
	case unhealthy > 0:
		return c.Problems[0].State(), "Every range serves, with problems in " + Count(unhealthy, "range")
	case failures > 0:
		return Troubled, "Every range is healthy, with " + Count(failures, "store") + " not live"
	default:
		return Healthy, "Every range is healthy"
	}
}
