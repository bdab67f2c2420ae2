// Package lineage tells a store that has gone back in time from one that has only
// restarted. Raft is safe only while a replica keeps every promise that it has made,
// and an old copy of a store has forgotten some.
//
// A store numbers its starts, marks each with a random token, and counts the syncs
// of each that it has made promises on. That is its lineage. It tells peers how far
// it has got, but only of what is durable, so a power cut takes back nothing that
// they have heard. A peer that has heard what a lineage lacks has met the store's
// later self.
package lineage

import (
	"slices"

	"github.com/cockroachdb/errors"

	"github.com/rangekit/rangekit/internal/base"
	"github.com/rangekit/rangekit/internal/wire"
)

// runsKept bounds a lineage. What a peer heard of an earlier run proves nothing.
const runsKept = 64

// Restarted returns l with its last run ended at so many syncs, and a new one begun.
func Restarted(l wire.Lineage, syncs, token uint64) wire.Lineage {
	runs := slices.Clone(l.Runs[max(0, len(l.Runs)+1-runsKept):])
	if len(runs) > 0 {
		runs[len(runs)-1].Syncs = syncs
	}
	l.Runs = append(runs, wire.Run{Number: current(l).Number + 1, Token: token})
	return l
}

// current returns the run that is under way, or the zero Run if there is none.
func current(l wire.Lineage) wire.Run {
	if len(l.Runs) == 0 {
		return wire.Run{}
	}
	return l.Runs[len(l.Runs)-1]
}

// Lacks reports whether seen, which is what a peer has heard of the store, is no
// part of l.
func Lacks(l wire.Lineage, seen wire.Run) bool {
	i := slices.IndexFunc(l.Runs, func(r wire.Run) bool { return r.Number == seen.Number })
	if i < 0 {
		return seen.Number > current(l).Number
	}
	ended := i < len(l.Runs)-1 // The count of the run that is under way is still growing.
	return l.Runs[i].Token != seen.Token || ended && l.Runs[i].Syncs < seen.Syncs
}

// Check is Lacks as an error that says what to do.
func Check(l wire.Lineage, seen wire.Run) error {
	if !Lacks(l, seen) {
		return nil
	}
	return errors.Newf("%w: %v is an old copy, or has lost what it had synced: a peer has heard a later state of it, "+
		"so it takes no more part. Unless that later state can be put back, empty its directory to have it join as a new store",
		base.ErrStaleStore, l.Store)
}
