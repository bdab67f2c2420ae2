package rangekit

import (
	"errors"
	"fmt"
	"testing"

	"github.com/rangekit/rangekit/internal/base"
	"github.com/rangekit/rangekit/internal/errs"
	"github.com/rangekit/rangekit/internal/wire"
	"github.com/rangekit/rangekit/learner"
	"github.com/rangekit/rangekit/replica"
)

// hoarder keeps its arguments, so that any wrapper round them would be on the heap.
type hoarder struct{ kept Reader }

func (h *hoarder) Apply(rw ReadWriter, cmd []byte) ([]byte, error) {
	h.kept = rw
	return cmd, nil
}

func (h *hoarder) Query(r Reader, query []byte) ([]byte, error) {
	h.kept = r
	return query, nil
}

func TestMachineAdapterDoesNotAllocate(t *testing.T) {
	machine := adaptMachine(new(hoarder))
	rw := new(struct{ base.ReadWriter })
	allocs := testing.AllocsPerRun(1000, func() {
		_, _ = machine.Apply(rw, nil)
		_, _ = machine.Query(rw, nil)
		_ = publicError(nil)
	})
	if allocs != 0 {
		t.Errorf("an Apply and a Query made %v allocations", allocs)
	}
}

func is[E error](err error) bool {
	_, ok := errors.AsType[E](err)
	return ok
}

func TestErrorsReachCallersAndEventsAsPublicTypes(t *testing.T) {
	errHost := errors.New("the host's own")
	machine := base.NewMachineError(base.CopyError(fmt.Errorf("paying: %w", errHost)))
	option := &base.OptionError{Option: "TLS", Problem: "is needed"}
	overWire := func(err error) error { return wire.EncodeError(err).Err() }
	changed := overWire(&replica.DescriptorChangedError{})
	culprit := errs.Classify(ErrSnapshotFailed, &learner.StoreError{Store: 4, Err: option})

	var got []error
	events := Events{
		Operation: func(e OperationEvent) { got = append(got, e.Err) },
		Snapshot:  func(e SnapshotEvent) { got = append(got, e.Err) },
		Halt:      func(e HaltEvent) { got = append(got, e.Err) },
	}.internal()
	for name, c := range map[string]struct {
		err, class error
		hasType    func(error) bool
	}{
		"a machine's":                 {machine, errHost, is[*MachineError]},
		"a machine's, over the wire":  {overWire(machine), errHost, is[*MachineError]},
		"an option":                   {errs.Mark(option, ErrRefused), ErrRefused, is[*OptionError]},
		"a descriptor, by our name":   {changed, ErrDescriptorChanged, is[*DescriptorChangedError]},
		"a descriptor, by the core's": {changed, replica.ErrDescriptorChanged, is[*replica.DescriptorChangedError]},
		"a store":                     {culprit, ErrSnapshotFailed, is[*learner.StoreError]},
		"a store's cause":             {culprit, ErrSnapshotFailed, is[*OptionError]},
		"a store, over the wire":      {overWire(culprit), ErrSnapshotFailed, is[*learner.StoreError]},
	} {
		got = []error{publicError(c.err)}
		events.Operation(base.OperationEvent{Err: c.err})
		events.Snapshot(base.SnapshotEvent{Err: c.err})
		events.Halt(base.HaltEvent{Err: c.err})
		for i, err := range got {
			if !c.hasType(err) || !errors.Is(err, c.class) || fmt.Sprint(err) != c.err.Error() {
				t.Errorf("%s, by route %d: got %T: %v", name, i, err, err)
			}
		}
	}
}
