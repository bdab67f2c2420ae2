package store

import (
	"context"
	"errors"
	"io"
	"log/slog"
	"runtime/debug"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs/errorfs"

	"github.com/rangekit/rangekit/internal/base"
	"github.com/rangekit/rangekit/internal/storage/disk"
	"github.com/rangekit/rangekit/internal/storage/engine"
	"github.com/rangekit/rangekit/internal/storage/records"
	"github.com/rangekit/rangekit/internal/testing/disktest"
	"github.com/rangekit/rangekit/internal/wire"
	"github.com/rangekit/rangekit/learner"
	"github.com/rangekit/rangekit/rangedesc"
	"github.com/rangekit/rangekit/replica"
	"github.com/rangekit/rangekit/replica/raftgroup"
)

// machine sets or gets the first key of a request.
type machine struct{}

func (machine) Apply(rw base.ReadWriter, cmd []byte) ([]byte, error) {
	return nil, rw.Set(rw.Span().Start, cmd)
}

func (machine) Query(r base.Reader, _ []byte) ([]byte, error) {
	value, _, err := r.Get(r.Span().Start)
	return value, err
}

func setting(key, value string) *wire.Command {
	span := rangedesc.Point([]byte(key))
	return &wire.Command{Start: span.Start, End: span.End, Payload: []byte(value)}
}

// pair is two stores that are joined in memory. It is their Peers, Liveness and Watcher.
// The first starts with the one range. The test fails if either's loop touches its files.
type pair struct {
	t        *testing.T
	stores   [2]*Store
	cut      atomic.Bool // Messages are lost.
	restless atomic.Bool // No range falls asleep.
	holds    [2]atomic.Pointer[chan struct{}]
}

// ingestAll has the smallest snapshots stream into tables.
func ingestAll() Tuning { return Tuning{SmallSnapshotBytes: 1, BatchSnapshotBytes: 1} }

func runPair(t *testing.T, tuning Tuning, test func(*testing.T, *pair)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		p := &pair{t: t}
		for i := range p.stores {
			options := disktest.Options(errorfs.Wrap(disktest.Files(), errorfs.InjectorFunc(func(op errorfs.Op) error { return p.inject(i, op) })))
			options.CacheBytes, options.NoDelayedFlush = 1, true // So that every read of a table reaches its file.
			d, err := disk.Open(options)
			disktest.Check(t, err)
			t.Cleanup(func() { disktest.Check(t, d.Close()) })
			if i == 0 {
				disktest.Check(t, records.Bootstrap(d, "cluster"))
			}
			p.stores[i], err = Open(Config{
				Observer: unobserved{},
				Disk:     d, Ident: wire.Ident{Node: rangedesc.NodeID(i + 1), Store: rangedesc.StoreID(i + 1)}, Machine: machine{},
				Peers: p, Liveness: p, Watcher: p, Logger: slog.New(slog.DiscardHandler), Tuning: tuning,
				Events: base.Events{Halt: func(e base.HaltEvent) { t.Error(e.Err) }},
			})
			disktest.Check(t, err)
		}
		for _, s := range p.stores {
			s.Start()
			defer s.Wait()
			defer s.Stop()
		}
		test(t, p)
	})
}

func (p *pair) inject(store int, op errorfs.Op) error {
	if stack := string(debug.Stack()); strings.Contains(stack, "store.(*loop).run(") {
		p.t.Errorf("the loop used %s:\n%s", op.Path, stack)
	}
	if hold := p.holds[store].Load(); hold != nil && op.Kind == errorfs.OpFileReadAt {
		<-*hold
	}
	return nil
}

// holdReads makes a store's reads of its tables wait until release is called.
func (p *pair) holdReads(store int) (release func()) {
	hold := make(chan struct{})
	p.holds[store].Store(&hold)
	return sync.OnceFunc(func() { close(hold) })
}

// rest lets the ranges fall asleep, and then leaves all that the stores have in tables.
func (p *pair) rest() {
	time.Sleep(2 * time.Second)
	for _, s := range p.stores {
		disktest.Check(p.t, s.Use((*engine.Engine).FlushMemTable))
	}
	synctest.Wait()
}

func (p *pair) leader(key string) *Range {
	p.t.Helper()
	var errs []error
	for range 10 {
		for _, s := range p.stores {
			r, err := s.Leader(p.t.Context(), []byte(key))
			if err == nil {
				return r
			}
			errs = append(errs, err)
		}
		time.Sleep(raftgroup.Tick)
	}
	p.t.Fatal(errors.Join(errs...))
	return nil
}

func (p *pair) set(key, value string) {
	p.t.Helper()
	_, err := p.leader(key).Write(p.t.Context(), setting(key, value))
	disktest.Check(p.t, err)
}

func (p *pair) want(key, want string) {
	p.t.Helper()
	if got, _, err := p.leader(key).Read(p.t.Context(), Basis{}, rangedesc.Point([]byte(key)), nil, false); string(got) != want || err != nil {
		p.t.Errorf("%s is %q, %v, want %q", key, got, err, want)
	}
}

// change adds or removes the second store's replica.
func (p *pair) change(key string, kind rangedesc.ChangeType) {
	p.t.Helper()
	r := p.leader(key)
	changes := []rangedesc.Change{{Type: kind, StoreID: 2}}
	_, err := learner.Change(p.t.Context(), r.Replica, r.Status().Desc, changes, learner.Options{})
	disktest.Check(p.t, err)
}

func (p *pair) Send(m *raftgroup.Message) {
	copied := make([]raftgroup.Message, 1)
	disktest.Check(p.t, copied[0].Unmarshal(wire.Encode(m)))
	if !p.cut.Load() {
		p.stores[m.To.StoreID-1].Deliver(copied, m.Size())
	}
}

func (p *pair) Flush() {}

func (p *pair) Snapshot(_ context.Context, to rangedesc.NodeID) (wire.Stream, error) {
	closed, cancel := context.WithCancel(context.Background())
	out, back := make(chan []byte, 1), make(chan []byte, 1)
	go func() {
		far := pipe{send: back, recv: out, closed: closed, close: func() {}}
		var h wire.SnapshotHeader
		if wire.Receive(far, &h) == nil {
			p.stores[to-1].ReceiveSnapshot(far, &h)
		}
	}()
	return pipe{send: out, recv: back, closed: closed, close: cancel}, nil
}

func (p *pair) Store(id rangedesc.StoreID) (replica.Store, uint64, bool) {
	incarnation := uint64(1)
	if p.restless.Load() {
		incarnation = 0
	}
	return replica.Store{Node: rangedesc.NodeID(id), Live: true}, incarnation, true
}

func (p *pair) CleanUp(ctx context.Context, r *Range) error {
	return learner.CleanUp(ctx, r.Replica, learner.Options{})
}

func (p *pair) Changed(*Range) {}
func (p *pair) Doubted(*Range) {}

// pipe is one end of a wire.Stream.
type pipe struct {
	send   chan<- []byte
	recv   <-chan []byte
	closed context.Context
	close  func()
}

func (p pipe) Send(frame []byte) error {
	select {
	case p.send <- frame:
		return nil
	case <-p.closed.Done():
		return io.ErrClosedPipe
	}
}

func (p pipe) Recv() ([]byte, error) {
	select {
	case frame := <-p.recv:
		return frame, nil
	case <-p.closed.Done():
		return nil, io.ErrClosedPipe
	}
}

func (p pipe) Close() { p.close() }

type unobserved struct{}

func (unobserved) TenureChanged(_ *Range, _, _ *Tenure) {}
func (unobserved) WantsWrites() bool                    { return false }
func (unobserved) Wrote([]rangedesc.Span)               {}
