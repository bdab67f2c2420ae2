// Package apply runs the state machine: it turns entries into one atomic write,
// and queries into answers. Nothing that the machine does gets past it.
package apply

import (
	"errors"
	"fmt"
	"runtime/debug"
	"slices"

	"go.etcd.io/raft/v3/raftpb"

	"github.com/rangekit/rangekit/internal/base"
	"github.com/rangekit/rangekit/internal/disk"
	"github.com/rangekit/rangekit/internal/keys"
	"github.com/rangekit/rangekit/internal/wire"
	"github.com/rangekit/rangekit/rangedesc"
)

const (
	// runBytes of writes end a run, and the next entry starts another.
	runBytes = 32 << 20
	// entryBytes of writes end an entry, and its other commands are sent again.
	// It keeps a run within what one Pebble batch can hold.
	entryBytes = 1 << 30
)

// Result is what a command or a query gave.
type Result struct {
	Value []byte
	Err   error
}

// StorageError is a failure of this replica's own disk.
type StorageError struct{ Err error }

func (e *StorageError) Error() string { return "storage error: " + e.Err.Error() }

// Range is what the entries of a run apply to.
type Range struct {
	Desc    rangedesc.Descriptor
	Frozen  bool
	Applied wire.Applied
}

// Applier applies entries, one run at a time. It keeps its buffers between runs.
type Applier struct {
	machine base.StateMachine
	overlay overlay
	entry   wire.Entry
	running *writer // While the machine has it.
	Range           // During a run.
}

// New returns an applier for the ranges on a disk.
func New(d *disk.Disk, m base.StateMachine) *Applier {
	return &Applier{machine: m, overlay: overlay{disk: d}}
}

// Run applies the first n of entries, at least one, in one write that also
// advances r.Applied. Where results(i) is not nil, it fills it with the results
// of entry i. If the last entry asks for a checksum, it returns its name.
//
// After an error nothing was written, and the replica must halt.
func (a *Applier) Run(r *Range, entries []*raftpb.Entry, results func(i int) []Result) (n int, checksum uint64, err error) {
	a.Range = *r
	defer func() {
		a.overlay.reset()
		clear(a.entry.Commands)
		if p := recover(); p != nil {
			n, checksum, err = 0, 0, fmt.Errorf("panic in Apply: %v\n%s", p, debug.Stack())
		}
		if w := a.running; w != nil && w.failed != nil { // The machine panicked over it.
			err = &StorageError{w.failed}
		}
		a.running = nil
	}()
	for ; n < len(entries) && checksum == 0 && a.overlay.bytes < runBytes; n++ {
		if err := a.applyEntry(entries[n], results(n)); err != nil {
			return 0, 0, err
		}
		checksum = a.entry.Checksum
	}
	b := a.overlay.disk.Batch()
	growth, err := a.overlay.flush(b)
	if err != nil {
		return 0, 0, &StorageError{errors.Join(err, b.Close())}
	}
	a.Applied.Stats.Bytes += growth
	b.PutRecord(keys.Applied.Of(r.Desc.RangeID), &a.Applied)
	if err := a.overlay.disk.Write(b, false); err != nil {
		return 0, 0, &StorageError{err}
	}
	r.Applied = a.Applied
	return n, checksum, nil
}

func (a *Applier) applyEntry(e *raftpb.Entry, results []Result) error {
	clear(a.entry.Commands)
	a.entry = wire.Entry{Commands: a.entry.Commands[:0]}
	if err := a.entry.Unmarshal(e.GetData()); err != nil {
		return fmt.Errorf("decoding entry %d: %w", e.GetIndex(), err)
	}
	a.Applied.Last = wire.EntryID{Index: e.GetIndex(), Term: e.GetTerm()}
	written := 0
	for i := range a.entry.Commands {
		result := Result{Err: base.ErrNotLeader}
		if written < entryBytes {
			w := &writer{overlay: &a.overlay, time: a.entry.Time}
			var err error
			if result, err = a.applyCommand(w, &a.entry.Commands[i]); err != nil {
				return err
			}
			written += w.written
		}
		if i < len(results) {
			results[i] = Result{slices.Clone(result.Value), result.Err}
		}
	}
	if a.entry.Sweep && !a.Frozen {
		return a.sweep()
	}
	return nil
}

// applyCommand checks the command against the range as it is now, since the
// range may have split or frozen after the command was proposed.
func (a *Applier) applyCommand(w *writer, cmd *wire.Command) (Result, error) {
	switch {
	case a.Frozen || !a.Desc.Span.Contains(cmd.Start):
		return Result{Err: base.ErrNotLeader}, nil
	case cmd.Record != nil:
		return a.changeRecord(cmd.Record)
	case len(cmd.ID) > 0:
		return a.applyOnce(w, cmd)
	default:
		return a.runMachine(w, cmd)
	}
}

func (a *Applier) runMachine(w *writer, cmd *wire.Command) (Result, error) {
	w.span = rangedesc.Span{Start: cmd.Start, End: cmd.End}
	if !a.Desc.Span.Covers(w.span) {
		return Result{Err: SpansRanges(w.span, a.Desc)}, nil
	}
	mark := len(a.overlay.writes)
	a.running = w
	value, err := a.machine.Apply(w, cmd.Payload)
	if a.running = nil; w.failed != nil {
		return Result{}, &StorageError{w.failed}
	}
	w.failed = errReturned
	if errors.Is(err, base.ErrHalt) {
		return Result{}, err
	}
	result := w.outcome(value, err)
	if result.Err != nil {
		a.overlay.undo(mark)
	}
	return result, nil
}

// SpansRanges is the error for a request that starts in desc and ends beyond it.
func SpansRanges(span rangedesc.Span, desc rangedesc.Descriptor) error {
	return fmt.Errorf("%w: %v goes past the end of %v %v", base.ErrSpansRanges, span, desc.RangeID, desc.Span)
}

func (a *Applier) changeRecord(change *wire.RecordChange) (Result, error) {
	key := keys.Record.Of(a.Desc.RangeID)
	value, found, err := a.overlay.get(key)
	var record wire.Record
	if err = errors.Join(err, record.Unmarshal(value)); err != nil {
		return Result{}, &StorageError{err}
	} else if !found {
		return Result{Err: fmt.Errorf("%w: %v has no cluster record", base.ErrInvalidRequest, a.Desc.RangeID)}, nil
	}
	if record, err = record.Changed(change); err != nil {
		return Result{Err: err}, nil
	}
	value = wire.Encode(&record)
	a.overlay.add(set, key, value)
	return Result{Value: value}, nil
}
