package main

import (
	"strings"

	"github.com/rangekit/rangekit"
	"github.com/rangekit/rangekit/internal/diagnosis"
	"github.com/rangekit/rangekit/rangedesc"
)

// boundsFunc gives a span's keys for a table.
type boundsFunc func(rangedesc.Span) (start, end string)

// boundsIn shows spans beside a cluster's ranges. Text is always quoted, to tell it from the
// ends of the key space, and a long key is cut down to what tells it from the other bounds.
func (e encoding) boundsIn(cluster *diagnosis.Cluster) boundsFunc {
	return func(span rangedesc.Span) (start, end string) {
		text := cluster.Bounds(span)
		show := func(key []byte, text diagnosis.Bound) string {
			if len(key) == 0 || e == asText {
				return text.String()
			}
			return e.encode(key)
		}
		return show(span.Start, text.Start), show(span.End, text.End)
	}
}

// boundsAmong is boundsIn for a table that has these spans, and no status to go with them.
func (e encoding) boundsAmong(spans []rangedesc.Span) boundsFunc {
	return e.boundsIn(diagnosis.Of(rangekit.Status{Ranges: each(spans, func(span rangedesc.Span) (r rangekit.RangeStatus) {
		r.Desc.Span = span
		return r
	})}))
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

// rangeJSON is a range as its leader has it.
type rangeJSON struct {
	descJSON
	Leader      rangedesc.StoreID `json:"leader"`
	Bytes       int64             `json:"bytes"`
	ResultBytes int64             `json:"result_bytes,omitempty"`
}

func (e encoding) rangeJSON(r rangekit.RangeInfo) rangeJSON {
	return rangeJSON{e.descJSON(r.Desc), r.Leader, r.Bytes, r.ResultBytes}
}

type spanJSON struct {
	Start jsonBytes `json:"start"`
	End   jsonBytes `json:"end"`
}

func (e encoding) spanJSON(span rangedesc.Span) spanJSON {
	return spanJSON{e.json(span.Start), e.json(span.End)}
}

func spanOf(r rangekit.RangeInfo) rangedesc.Span { return r.Desc.Span }
