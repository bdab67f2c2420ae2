package route

import (
	"context"
	"errors"
	"slices"
	"strings"
	"testing"

	"github.com/rangekit/rangekit/internal/base"
	"github.com/rangekit/rangekit/internal/wire"
	"github.com/rangekit/rangekit/rangedesc"
)

// TestWhatMayBeRetried holds every action against every kind of failure.
func TestWhatMayBeRetried(t *testing.T) {
	failures := map[string]error{
		"not-leader":       base.ErrNotLeader,
		"overloaded":       base.ErrOverloaded,
		"unreachable":      base.ErrUnreachable,
		"store-failing":    base.ErrStoreFailing,
		"node-closing":     base.ErrNodeClosing,
		"refused":          base.ErrRefused,
		"invalid":          errors.Join(base.ErrRefused, base.ErrInvalidRequest),
		"doubt":            base.ErrAmbiguous,
		"doubt+halt":       errors.Join(base.ErrAmbiguous, base.ErrHalt),
		"doubt+changed":    errors.Join(base.ErrAmbiguous, base.ErrDescriptorChanged),
		"changed":          base.ErrDescriptorChanged,
		"busy":             base.ErrBusy,
		"busy+deadline":    errors.Join(base.ErrBusy, context.DeadlineExceeded),
		"busy+snapshot":    errors.Join(base.ErrBusy, base.ErrSnapshotFailed),
		"policy-changed":   base.ErrPolicyChanged,
		"unavailable":      base.ErrUnavailable,
		"closed":           base.ErrClosed,
		"from-the-machine": base.NewMachineError(base.CopyError(base.ErrNotLeader)),
	}
	const (
		bounces   = "not-leader overloaded unreachable store-failing node-closing "
		allDoubts = "doubt doubt+halt doubt+changed "
	)
	allBut := func(except ...string) (names string) {
		for name := range failures {
			if !slices.Contains(except, name) {
				names += name + " "
			}
		}
		return names
	}
	move := func(args wire.Admin) *wire.Request { return &wire.Request{Kind: wire.KindRelocate, Admin: &args} }
	for name, c := range map[string]struct {
		action  action
		req     *wire.Request
		retried string
	}{
		"a read":                 {callLeader, &wire.Request{Kind: wire.KindRead}, bounces + allDoubts + "refused"},
		"a write":                {callLeader, &wire.Request{Kind: wire.KindWrite}, bounces + "refused"},
		"a write with an ID":     {callLeader, &wire.Request{Kind: wire.KindWrite, ID: []byte("1")}, bounces + "refused doubt"},
		"the call of a move":     {callLeader, move(wire.Admin{}), bounces + "refused doubt"},
		"a call to one replica":  {callReplica, nil, bounces + allDoubts},
		"a move":                 {runOperation, move(wire.Admin{}), "changed busy busy+snapshot"},
		"a conditional move":     {runOperation, move(wire.Admin{Expected: new(rangedesc.Descriptor)}), "busy"},
		"a move that yields":     {runOperation, move(wire.Admin{Yield: true}), ""},
		"an edit of the policy":  {editPolicy, nil, "policy-changed"},
		"a dial":                 {greetSeeds, nil, allBut("refused", "invalid")},
		"a wait for the cluster": {pollCluster, nil, allBut("closed")},
	} {
		if mayRetry(c.action, c.req, nil) {
			t.Errorf("%s is retried after it succeeds", name)
		}
		for failure, err := range failures {
			want := slices.Contains(strings.Fields(c.retried), failure)
			if got := mayRetry(c.action, c.req, err); got != want {
				t.Errorf("%s after %s: mayRetry is %v, want %v", name, failure, got, want)
			}
		}
	}
}
