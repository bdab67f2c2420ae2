// Package apply runs the state machine: it turns entries into atomic writes,
// and queries into answers. Nothing that the machine does gets past it.
package apply

import (
	stderrors "errors"
	"runtime/debug"
	"slices"
	"sync/atomic"
	"time"

	"github.com/cockroachdb/errors"
	"go.etcd.io/raft/v3/raftpb"

	"github.com/rangekit/rangekit/internal/base"
	"github.com/rangekit/rangekit/internal/errs"
	"github.com/rangekit/rangekit/internal/storage/disk"
	"github.com/rangekit/rangekit/internal/storage/keys"
	"github.com/rangekit/rangekit/internal/wire"
	"github.com/rangekit/rangekit/rangedesc"
	"github.com/rangekit/rangekit/replica/raftgroup"
)

const (
	// A run is the entries that one call of Applier.Run applies. It ends once they
	// have written runBytes or taken runTime, and the next entry starts another.
	runBytes = 32 << 20
	runTime  = 50 * time.Millisecond
	// Once an entry's commands have written entryBytes, the rest of them fail with
	// ErrOverloaded and are sent again. That keeps a run within one Pebble batch.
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

func (e *StorageError) Unwrap() error { return e.Err }

// Range is what entries apply to: a range's data on the disk, and over it the
// writes that have yet to be flushed. Until they are, the Raft log is what makes
// them durable. It is for one goroutine at a time.
type Range struct {
	Desc   rangedesc.Descriptor
	Frozen bool
	// Applied is current, except that the size of the data is as of the last flush.
	Applied wire.Applied
	overlay overlay
	recent  recent // Any goroutine may use it.
	// runStart is the overlay's fresh list as the last run found it.
	runStart writeList

	// Commands counts those that it has been given. Any goroutine may read it.
	Commands atomic.Int64
}

// NewRange returns a range with nothing to flush.
func NewRange(d *disk.Disk, m *Memory, desc rangedesc.Descriptor, frozen bool, applied wire.Applied) *Range {
	return &Range{Desc: desc, Frozen: frozen, Applied: applied, overlay: overlay{disk: d, memory: m}}
}

// Buffered returns the memory that the writes take until they are flushed.
func (r *Range) Buffered() int { return r.overlay.bytes() }

// Written returns spans that cover the keys that the last run wrote, in new memory. It must be
// called before a flush starts.
func (r *Range) Written() []rangedesc.Span {
	const mostWrites, mostBytes = 1 << 14, 1 << 20
	list := &r.overlay.lists[fresh]
	if list.count-r.runStart.count > mostWrites {
		return []rangedesc.Span{r.Desc.Span}
	}
	spans := make([]rangedesc.Span, 0, list.count-r.runStart.count)
	size := 0
	for _, w := range list.from(r.runStart.end()) {
		size += len(w.key())
		switch {
		case size > mostBytes:
			return []rangedesc.Span{r.Desc.Span}
		case !w.isData():
		case w.kind == delSpan:
			spans = append(spans, keys.UserSpan(keys.Bounds{Start: w.key(), End: w.value()}).Clone())
		default:
			spans = append(spans, rangedesc.Point(keys.User(w.key())))
		}
	}
	return spans
}

// Applier applies entries, one run at a time. It keeps its buffers between runs.
type Applier struct {
	machine base.StateMachine
	entry   wire.Entry
	scratch []byte
	writers []writer
	running *writer // The writer that the state machine is using, or nil outside its Apply.
	*Range          // The range that Run was given, or nil between runs. Run's caller owns it.
}

// New returns an applier for a machine.
func New(m base.StateMachine) *Applier { return &Applier{machine: m} }

// Run applies a prefix of entries to r, at least one, and returns how many. If
// results(i) is not nil, Run fills that slice with the results of entry i's commands.
// An entry that asks for a checksum ends the run, and Run returns that checksum's ID.
//
// After an error r must be discarded, and the replica must halt.
func (a *Applier) Run(r *Range, entries []*raftpb.Entry, results func(i int) []Result) (n int, checksum uint64, err error) {
	a.Range = r
	defer func() {
		clear(a.entry.Commands)
		if p := recover(); p != nil {
			n, checksum = 0, 0
			err = errs.Errorf("panic in Apply: %v\n%s", p, debug.Stack())
		}
		if w := a.running; w != nil && w.failed != nil { // A storage error caused the panic.
			err = &StorageError{w.failed}
		}
		a.running, a.Range = nil, nil
	}()
	r.runStart = r.overlay.lists[fresh]
	began, limit := time.Now(), r.Buffered()+runBytes
	for ; n < len(entries) && checksum == 0 && r.Buffered() < limit && (n == 0 || time.Since(began) < runTime); n++ {
		if err := a.applyEntry(entries[n], results(n)); err != nil {
			return 0, 0, err
		}
		checksum = a.entry.Checksum
	}
	r.recent.publish(r.overlay.lists[fresh])
	return n, checksum, nil
}

func (a *Applier) applyEntry(e *raftpb.Entry, results []Result) error {
	clear(a.entry.Commands)
	a.entry = wire.Entry{Commands: a.entry.Commands[:0]}
	// The machine gets a copy. The log's own may yet be sent to followers.
	if err := wire.DecodeWhole(&a.entry, slices.Clone(e.GetData())); err != nil {
		return errors.Wrapf(err, "decoding entry %d", e.GetIndex())
	}
	a.Applied.Last = raftgroup.EntryID{Index: e.GetIndex(), Term: e.GetTerm()}
	written := 0
	a.writers = slices.Grow(a.writers[:0], len(a.entry.Commands))[:len(a.entry.Commands)]
	for i := range a.entry.Commands {
		a.Commands.Add(1)
		result := Result{Err: base.ErrOverloaded}
		if written < entryBytes {
			w := &a.writers[i]
			*w = writer{overlay: &a.overlay, scratch: &a.scratch, time: a.entry.Time}
			var err error
			result, err = a.applyCommand(w, &a.entry.Commands[i])
			if err != nil {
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
	if err := cmd.Fence.Check(a.Desc.RangeID, a.Applied.Last.Term); err != nil {
		return Result{Err: err}, nil
	}
	if !a.Desc.Span.Covers(w.span) {
		return Result{Err: SpansRanges(w.span, a.Desc)}, nil
	}
	before := a.overlay.lists[fresh]
	a.running = w
	value, err := a.machine.Apply(w, cmd.Payload)
	a.running = nil
	if w.failed != nil {
		return Result{}, &StorageError{w.failed}
	}
	*w = writer{failed: errReturned, refused: w.refused, written: w.written}
	if stderrors.Is(err, base.ErrHalt) { // The library's errors.Is would also match a look-alike, by type and text.
		return Result{}, err
	}
	result := w.outcome(value, err)
	if result.Err != nil {
		a.overlay.undo(before)
	}
	return result, nil
}

// SpansRanges is the error for a request that starts in desc and ends beyond it.
func SpansRanges(span rangedesc.Span, desc rangedesc.Descriptor) error {
	return errs.Errorf("%w: %v goes past the end of %v %v", base.ErrSpansRanges, span, desc.RangeID, desc.Span)
}

func (a *Applier) changeRecord(change *wire.RecordChange) (Result, error) {
	key := keys.Record.Of(a.Desc.RangeID)
	value, found, err := a.overlay.get(key)
	var record wire.Record
	err = errs.Join(err, record.Unmarshal(value))
	if err != nil {
		return Result{}, &StorageError{err}
	}
	if !found {
		return Result{Err: errors.Newf("%w: %v has no cluster record", base.ErrInvalidRequest, a.Desc.RangeID)}, nil
	}
	if err := base.CheckWhole(record.Size(), len(value)); err != nil {
		return Result{}, errors.Wrap(err, "the cluster record")
	}
	record, err = record.Changed(change)
	if errors.Is(err, base.ErrHalt) {
		return Result{}, err
	}
	if err != nil {
		return Result{Err: err}, nil
	}
	value = wire.Encode(&record)
	a.overlay.add(set, key, value)
	return Result{Value: value}, nil
}
