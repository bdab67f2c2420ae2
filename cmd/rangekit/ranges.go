package main

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/spf13/cobra"

	"github.com/rangekit/rangekit"
	"github.com/rangekit/rangekit/rangedesc"
)

func rangesCommand(e env) *cobra.Command {
	return spanFlags(e.verb(&cobra.Command{
		Use:   "ranges",
		Short: "List the ranges, and what is wrong or under way in each",
		Long: `List the ranges in key order, with a star on each leader. If some have no leader
for 7 s, it lists them too, and fails.`,
		Args: takes(0, 0),
	}, func(ctx context.Context, c *client, _ []string) error {
		ranges, err := c.Ranges(ctx, c.span)
		if len(ranges) == 0 {
			return err
		}
		status, statusErr := c.Status(ctx, c.span)
		notes := map[rangedesc.RangeID][]string{}
		for _, r := range status.Ranges {
			notes[r.Desc.RangeID] = notesOn(r)
		}
		c.showRanges(ranges, notes)
		return join(err, statusErr)
	}))
}

func notesOn(r rangekit.RangeStatus) (notes []string) {
	note := func(applies bool, text string) {
		if applies {
			notes = append(notes, text)
		}
	}
	note(r.Unavailable, "unavailable")
	note(r.UnderReplicated, "under-replicated")
	note(r.Merging, "merging")
	byStore := func(format string, texts map[rangedesc.StoreID]string) {
		for _, store := range slices.Sorted(maps.Keys(texts)) {
			notes = append(notes, fmt.Sprintf(format, store, texts[store]))
		}
	}
	byStore("%v: %s", r.Halted)
	byStore("%v is stuck: %s", r.Stuck)
	byStore("%v is behind: %s", r.Behind)
	note(r.Indivisible != "", fmt.Sprintf("%.0f requests/s, which no split would divide: %s", r.Load.Reads+r.Load.Writes, r.Indivisible))
	note(r.Trouble != "", r.Trouble)
	return append(notes, underWay(r)...)
}

// underWay describes a range's operation and its snapshots.
func underWay(r rangekit.RangeStatus) (notes []string) {
	if op := r.Operation; op != nil {
		notes = append(notes, fmt.Sprintf("%s: at step %s after %v", op.Reason, cmp.Or(op.Step, "none"), op.Age.Round(time.Second)))
	}
	for _, s := range r.Snapshots {
		if s.Total == 0 {
			notes = append(notes, fmt.Sprintf("snapshot to %v waits", s.To))
		} else {
			notes = append(notes, fmt.Sprintf("snapshot to %v %d%% of %v", s.To, min(100, 100*s.Sent/s.Total), size(s.Total)))
		}
	}
	return notes
}

func (c *client) showRanges(ranges []rangekit.RangeInfo, notes map[rangedesc.RangeID][]string) {
	type rangeJSON struct {
		descJSON
		Leader      rangedesc.StoreID `json:"leader"`
		Bytes       int64             `json:"bytes"`
		ResultBytes int64             `json:"result_bytes,omitempty"`
		Notes       []string          `json:"notes,omitempty"`
	}
	rows := []string{"RANGE\tSTART\tEND\tSIZE\tREPLICAS"}
	for _, r := range ranges {
		start, end := c.bounds(r.Desc.Span)
		line := row(r.Desc.RangeID, start, end, humanize.IBytes(uint64(r.Bytes)), replicas(r.Desc, r.Leader))
		if notes != nil {
			line += "\t" + row(cmp.Or(strings.Join(notes[r.Desc.RangeID], "; "), "ok"))
		}
		rows = append(rows, line)
	}
	if notes != nil {
		rows[0] += "\tSTATE"
	}
	c.report(each(ranges, func(r rangekit.RangeInfo) rangeJSON {
		return rangeJSON{c.encoding.descJSON(r.Desc), r.Leader, r.Bytes, r.ResultBytes, notes[r.Desc.RangeID]}
	}), rows...)
}

// bounds gives a span's keys for a table. Text is always quoted, to tell it from
// the ends of the key space.
func (c *client) bounds(span rangedesc.Span) (start, end string) {
	show := func(key []byte, none string) string {
		if len(key) == 0 {
			return none
		} else if c.encoding == asText {
			return rangedesc.FormatKey(key)
		}
		return c.encoding.encode(key)
	}
	return show(span.Start, "min"), show(span.End, "max")
}

// replicas gives the form: s1* s2 s3(learner).
func replicas(d rangedesc.Descriptor, leader rangedesc.StoreID) string {
	return strings.Join(each(d.Replicas, func(r rangedesc.Replica) string {
		if r.StoreID == leader {
			return r.String() + "*"
		}
		return r.String()
	}), " ")
}

type descJSON struct {
	Range      rangedesc.RangeID `json:"range"`
	Start      jsonBytes         `json:"start"`
	End        jsonBytes         `json:"end"`
	Generation int64             `json:"generation"`
	Replicas   []replicaJSON     `json:"replicas"`
}

type replicaJSON struct {
	Store rangedesc.StoreID `json:"store"`
	Node  rangedesc.NodeID  `json:"node"`
	Type  string            `json:"type"`
}

func (e encoding) descJSON(d rangedesc.Descriptor) descJSON {
	return descJSON{d.RangeID, e.json(d.Span.Start), e.json(d.Span.End), d.Generation,
		each(d.Replicas, func(r rangedesc.Replica) replicaJSON { return replicaJSON{r.StoreID, r.NodeID, r.Type.String()} })}
}
