package lineage

import (
	"errors"
	"testing"

	"github.com/rangekit/rangekit/internal/base"
	"github.com/rangekit/rangekit/internal/wire"
)

// lived returns the lineage of a store that has run n times, with ten syncs in each
// run. A run's token is a hundred more than its number.
func lived(n uint64) wire.Lineage {
	l := wire.Lineage{Store: 2}
	for i := range n {
		l = Restarted(l, 10, 101+i)
	}
	return l
}

func TestWhatALineageLacks(t *testing.T) {
	for name, c := range map[string]struct {
		runs  uint64
		seen  wire.Run
		lacks bool
	}{
		"nothing was heard":           {3, wire.Run{}, false},
		"all of an earlier run":       {3, wire.Run{Number: 2, Token: 102, Syncs: 10}, false},
		"more of an earlier run":      {3, wire.Run{Number: 2, Token: 102, Syncs: 11}, true},
		"more of the present run":     {3, wire.Run{Number: 3, Token: 103, Syncs: 99}, false},
		"another earlier run":         {3, wire.Run{Number: 2, Token: 7}, true},
		"another present run":         {3, wire.Run{Number: 3, Token: 7}, true},
		"a later run":                 {3, wire.Run{Number: 4, Token: 104}, true},
		"a run that has been dropped": {3 * runsKept, wire.Run{Number: 1, Token: 101, Syncs: 10}, false},
		"any run, by a store of old":  {0, wire.Run{Number: 1, Token: 101}, true},
		"nothing, by a store of old":  {0, wire.Run{}, false},
	} {
		if l := lived(c.runs); Lacks(l, c.seen) != c.lacks || len(l.Runs) > runsKept {
			t.Errorf("%s: Lacks is not %v of %+v", name, c.lacks, l)
		}
	}
}

func TestMemoryMovesOnlyForward(t *testing.T) {
	m := NewMemory([]wire.Sighting{
		{Store: 2, Run: wire.Run{Number: 2, Token: 102, Syncs: 4}},
		{Store: 2, Run: wire.Run{Number: 1, Token: 101, Syncs: 9}}, // From a store that saved less.
	})
	if err := m.Hear(lived(2), 3); err != nil || m.Unsaved() != nil {
		t.Errorf("a late frame gave %v, or changed something", err)
	}
	if err := m.Hear(lived(3), 1); err != nil || len(m.Unsaved()) != 1 || m.Unsaved() != nil {
		t.Errorf("a restart gave %v, or was not to be saved once", err)
	}
	if err := m.Hear(lived(2), 50); !errors.Is(err, base.ErrStaleStore) || m.Seen(2) != (wire.Run{Number: 3, Token: 103, Syncs: 1}) {
		t.Errorf("the earlier run gave %v, and left %+v", err, m.Seen(2))
	}
}
