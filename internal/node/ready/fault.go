package ready

import (
	"fmt"
	"slices"

	"github.com/rangekit/rangekit/internal/base"
	"github.com/rangekit/rangekit/internal/errs"
	"github.com/rangekit/rangekit/rangedesc"
)

// fault is one reason why a node is not ready.
type fault struct {
	id   rangedesc.RangeID // Zero if it is of the whole node.
	why  string
	firm bool // It will not clear within a probe, so none waits for that.
}

func (f fault) isFirm() bool { return f.firm }

func (f fault) String() string {
	if f.id == 0 {
		return f.why
	}
	return fmt.Sprintf("%v: %s", f.id, f.why)
}

type faults []fault

// remaining returns those of all whose ranges were also at fault before. If a whole peer was
// silent before, any of them may have been.
func (all faults) remaining(before faults) faults {
	was := map[rangedesc.RangeID]bool{}
	for _, f := range before {
		was[f.id] = true
	}
	return slices.DeleteFunc(all, func(f fault) bool { return !was[f.id] && !was[0] && !f.firm })
}

// err returns nil if there are none.
func (all faults) err() error {
	if len(all) == 0 {
		return nil
	}
	var parts []string
	for _, f := range all {
		parts = append(parts, f.String())
	}
	return errs.Mark(errs.Errorf("the node is not ready: %s", errs.ListFirst(parts, "; ")), base.ErrUnavailable)
}
