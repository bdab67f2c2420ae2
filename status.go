package rangekit

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"github.com/rangekit/rangekit/internal/cluster"
	"github.com/rangekit/rangekit/internal/cluster/route"
	"github.com/rangekit/rangekit/internal/wire"
	"github.com/rangekit/rangekit/rangedesc"
)

// Status is the cluster as its live nodes describe it.
type Status struct {
	// Protocol is the one that the cluster uses. It rises once every node speaks a newer one.
	Protocol int
	Machine  string // As in Client.MachineName.
	Stores   []StoreInfo
	Ranges   []RangeStatus // In key order.
	// Gaps are the keys of which no replica answers. Ranges has the ranges there that some node
	// remembers, as Silent. Unknown is the rest of the gaps.
	Gaps, Unknown []rangedesc.Span
}

// RangeStatus is a range with all that may be wrong with it.
type RangeStatus struct {
	RangeInfo
	Unavailable     bool // It has no leader that can serve, or no quorum that can commit.
	Silent          bool // No replica answers. Desc is the last heard, and its size and load are not known.
	UnderReplicated bool // It has fewer voters that are live and not halted than the policy wants.
	Merging         bool // It is a side of an open merge.
	Asleep          bool // It is idle, and neither ticks nor sends.
	Manual          bool // A caller made the boundary at its start.
	// Load is that of its leader, since that began to lead these keys. It leaves out reads from nearby.
	Load Load
	// Indivisible says why no split would share out the load of a busy range: it is on one key, or appends.
	Indivisible string
	Operation   *Operation
	Snapshots   []SnapshotProgress
	// Trouble is why clean-up, repair or a split is failing, or why the policy cannot be met.
	Trouble string
	// Halted says, for each of its replicas that has halted, why.
	Halted map[rangedesc.StoreID]string
	// Stuck says, for each replica whose Apply, Query or disk has not returned for seconds, which.
	Stuck map[rangedesc.StoreID]string
	// Behind says, for each other live replica that could not take over at once, why: it needs
	// a snapshot, is two seconds behind or more, or is out of its leader's reach.
	Behind map[rangedesc.StoreID]string
}

// Operation is the one that has a range now.
type Operation struct {
	Kind            string // As in OperationEvent.
	Reason, Details string // As in HistoryRecord.
	Step            string
	Age             time.Duration
	Left            time.Duration // Until its deadline. After that it is zero, and rolls back or completes.
	Waiting         int           // Operations queued behind it.
}

// SnapshotProgress is a snapshot on its way. Total is zero while it waits for a slot.
type SnapshotProgress struct {
	To          rangedesc.StoreID
	Sent, Total int64
}

// Status describes the stores, and the ranges that overlap span. Unlike Ranges it
// needs no quorum, waits for no election and wakes no range, so it is the one to
// poll, and to use when something is wrong. It may be a moment out of date. It looks at a
// range for about half a second before it takes a change of leader for an outage.
func (c *Client) Status(ctx context.Context, span rangedesc.Span) (Status, error) {
	view, stores, err := c.router.View(ctx)
	if err != nil {
		return Status{}, err
	}
	survey, err := c.router.Survey(ctx, span)
	if err != nil {
		return Status{}, err
	}
	view.Halted = survey.Halted
	reports, unknown := c.router.Recall(ctx, survey, span)
	status := Status{Stores: storeInfos(view, stores), Gaps: cloneSpans(survey.Gaps), Unknown: cloneSpans(unknown)}
	record := c.router.Directory().Record()
	status.Protocol = int(wire.Speaks(record.Protocol))
	status.Machine = record.Machine
	status.Ranges = make([]RangeStatus, len(reports))
	for i, report := range reports {
		status.Ranges[i] = rangeStatus(view, report, survey.Stuck[report.Desc.RangeID])
	}
	return status, nil
}

func cloneSpans(spans []rangedesc.Span) (clones []rangedesc.Span) {
	for _, span := range spans {
		clones = append(clones, span.Clone())
	}
	return clones
}

func rangeStatus(view *cluster.View, report wire.Report, stuck []wire.Report) RangeStatus {
	r := RangeStatus{
		RangeInfo:   RangeInfo(route.RangeOf(report)),
		Unavailable: !report.Serves(), Silent: report.Store == 0, UnderReplicated: view.UnderReplicated(report.Desc),
		Merging: report.Merging, Asleep: report.Asleep, Manual: report.Manual, Trouble: report.Trouble,
		Load: loadOf(report.Load), Indivisible: report.Indivisible,
	}
	if a := report.Activity; a != nil {
		r.Operation = &Operation{Kind: a.Kind, Reason: a.Reason, Details: a.Details, Step: a.Step, Age: a.Age, Left: a.Left, Waiting: int(a.Waiting)}
	}
	for _, s := range report.Snapshots {
		r.Snapshots = append(r.Snapshots, SnapshotProgress(s))
	}
	for _, halted := range view.Halted[report.Desc.RangeID] {
		note(&r.Halted, halted.Store, halted.Halted)
	}
	for _, s := range stuck {
		note(&r.Stuck, s.Store, cmp.Or(s.Stuck, fmt.Sprintf("%d of its calls to Query have not returned", s.Hung)))
	}
	for _, a := range view.Behind(report) {
		if r.Stuck[a.Store] == "" {
			note(&r.Behind, a.Store, "it "+a.Why)
		}
	}
	return r
}

// note adds to a map that stays nil while there is nothing to say.
func note(notes *map[rangedesc.StoreID]string, store rangedesc.StoreID, text string) {
	if *notes == nil {
		*notes = map[rangedesc.StoreID]string{}
	}
	(*notes)[store] = text
}
