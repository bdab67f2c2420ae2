package main

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/rivo/uniseg"

	"github.com/rangekit/rangekit/internal/diagnosis"
)

// frame is all that decides what top shows. Laying it out does no I/O.
type frame struct {
	*survey       // Nil until the first has succeeded.
	encoding      encoding
	width, height int           // Of the terminal.
	age           time.Duration // Of the survey, once it is old. Otherwise zero.
	failure       string        // Why the latest attempt at a survey failed.
}

// section is a part of a frame, which shows as many of its rows as it has room for.
type section struct {
	rows int // How many it has.
	// draw returns a heading and then n rows, for an n from 1 to rows.
	draw func(n int) []string
}

// whole lays the frame out with no limit on its size.
func (f frame) whole() []string {
	f.width = math.MaxInt
	lines := f.header()
	for _, s := range f.sections() {
		lines = append(append(lines, ""), s.draw(s.rows)...)
	}
	return lines
}

// fitted lays the frame out within its width and height.
func (f frame) fitted() []string {
	lines := f.header()
	sections := f.sections()
	for i, n := range share(f.height-len(lines), each(sections, func(s section) int { return s.rows })) {
		if n > 0 {
			lines = append(append(lines, ""), sections[i].draw(n)...)
		}
	}
	return each(first(lines, f.height), func(line string) string { return clip(line, f.width) })
}

// share deals lines out to sections in turn, and returns how many rows each may show. A
// section's first row costs two more lines, for a blank one and its heading.
func share(lines int, wanted []int) []int {
	given := make([]int, len(wanted))
	for dealt := true; dealt; {
		dealt = false
		for i := range wanted {
			cost := 1
			if given[i] == 0 {
				cost = 3
			}
			if given[i] < wanted[i] && cost <= lines {
				given[i]++
				lines -= cost
				dealt = true
			}
		}
	}
	return given
}

// clip cuts text to a number of a terminal's columns, between characters.
func clip(text string, columns int) string {
	if uniseg.StringWidth(text) <= columns {
		return text
	}
	end, used := 0, uniseg.StringWidth(diagnosis.Ellipsis)
	for characters := uniseg.NewGraphemes(text); characters.Next(); {
		used += characters.Width()
		if used > columns {
			break
		}
		_, end = characters.Positions()
	}
	return text[:end] + diagnosis.Ellipsis
}

func (f frame) header() []string {
	if f.survey == nil {
		return []string{harmless("No data yet: " + cmp.Or(f.failure, "asking the nodes"))}
	}
	_, verdict := f.Verdict()
	headline := fmt.Sprintf("%s UTC  %s. %s, %s.", f.time.UTC().Format(time.TimeOnly), verdict, count(len(f.Ranges), "range"), count(len(f.Stores), "store"))
	lines := []string{headline, f.versions()}
	if f.age > 0 {
		lines = slices.Insert(lines, 0, fmt.Sprintf("OLD DATA, from %v ago: %s", f.age, cmp.Or(f.failure, "the nodes are slow to answer")))
	}
	if expiry := f.firstExpiry(); expiry != "" {
		lines = append(lines, expiry)
	}
	return each(lines, harmless)
}

// sections returns those that have anything to show, the most urgent first.
func (f frame) sections() []section {
	if f.survey == nil {
		return nil
	}
	all := []section{f.problems(), f.stores(), f.hottestRanges(), f.lagging(), f.heatMap()}
	return slices.DeleteFunc(all, func(s section) bool { return s.rows == 0 })
}

// tableOf makes a section with a row for each item. Its heading says if some are left out.
func tableOf[T any](heading string, items []T, rowOf func(T) string) section {
	return section{len(items), func(n int) []string {
		lines := align(append([]string{heading}, each(items[:n], rowOf)...))
		if n < len(items) {
			lines[0] = strings.TrimRight(lines[0], " ") + fmt.Sprintf("  (%d of %s)", n, diagnosis.Number(len(items)))
		}
		return lines
	}}
}
