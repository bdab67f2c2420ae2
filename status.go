package rangekit

import (
	"context"
	"time"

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
	Ranges   []RangeStatus    // In key order.
	Gaps     []rangedesc.Span // Keys of which no replica answers.
}

// RangeStatus is a range with all that may be wrong with it.
type RangeStatus struct {
	RangeInfo
	Unavailable     bool // It has no leader, or no live quorum.
	UnderReplicated bool // It has fewer voters that are live and not halted than the policy wants.
	Merging         bool // It is a side of an open merge.
	Asleep          bool // It is idle, and neither ticks nor sends.
	Manual          bool // A caller made the boundary at its start.
	Operation       *Operation
	Snapshots       []SnapshotProgress
	// Trouble is why clean-up, repair or a split is failing, or why the policy cannot be met.
	Trouble string
	// Halted says, for each of its replicas that has halted, why.
	Halted map[rangedesc.StoreID]string
}

// Operation is the one that has a range now.
type Operation struct {
	Kind            string // As in OperationEvent.
	Reason, Details string // As in HistoryRecord.
	Step            string
	Age             time.Duration
	Waiting         int // Operations queued behind it.
}

// SnapshotProgress is a snapshot on its way. Total is zero while it waits for a slot.
type SnapshotProgress struct {
	To          rangedesc.StoreID
	Sent, Total int64
}

// Status describes the stores, and the ranges that overlap span. Unlike Ranges it
// needs no quorum, waits for no election and wakes no range, so it is the one to
// poll, and to use when something is wrong. It may be a moment out of date.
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
	status := Status{Stores: storeInfos(view, stores), Ranges: make([]RangeStatus, len(survey.Ranges))}
	record := c.router.Directory().Record()
	status.Protocol = int(wire.Speaks(record.Protocol))
	status.Machine = record.Machine
	for _, gap := range survey.Gaps {
		status.Gaps = append(status.Gaps, gap.Clone())
	}
	for i, report := range survey.Ranges {
		r := &status.Ranges[i]
		*r = RangeStatus{
			RangeInfo: RangeInfo(route.RangeOf(report)), Unavailable: report.Leader == 0 || !view.HasQuorum(report.Desc),
			UnderReplicated: view.UnderReplicated(report.Desc), Merging: report.Merging, Asleep: report.Asleep,
			Manual: report.Manual, Trouble: report.Trouble,
		}
		if a := report.Activity; a != nil {
			r.Operation = &Operation{Kind: a.Kind, Reason: a.Reason, Details: a.Details, Step: a.Step, Age: a.Age, Waiting: int(a.Waiting)}
		}
		for _, s := range report.Snapshots {
			r.Snapshots = append(r.Snapshots, SnapshotProgress(s))
		}
		for _, halted := range survey.Halted[report.Desc.RangeID] {
			if r.Halted == nil {
				r.Halted = map[rangedesc.StoreID]string{}
			}
			r.Halted[halted.Store] = halted.Halted
		}
	}
	return status, nil
}
