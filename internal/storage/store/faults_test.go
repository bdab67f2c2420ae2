package store

import (
	"context"
	"errors"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs/errorfs"

	"github.com/rangekit/rangekit/internal/base"
	"github.com/rangekit/rangekit/internal/storage/disk"
	"github.com/rangekit/rangekit/internal/storage/keys"
	"github.com/rangekit/rangekit/internal/storage/raftlog"
	"github.com/rangekit/rangekit/internal/storage/snap"
	"github.com/rangekit/rangekit/internal/testing/disktest"
	"github.com/rangekit/rangekit/internal/wire"
	"github.com/rangekit/rangekit/learner"
	"github.com/rangekit/rangekit/rangedesc"
	"github.com/rangekit/rangekit/replica"
	"github.com/rangekit/rangekit/replica/raftgroup"
)

func TestReplicaWhoseLogRaftRefusedIgnoresAppends(t *testing.T) {
	runPair(t, Tuning{}, func(t *testing.T, p *pair) {
		p.change("k", rangedesc.AddNonVoter)
		p.set("k", "1")
		p.rest()
		p.restart(1, func(c *Config) {
			c.Events.Halt = nil
			var hard raftgroup.HardState
			_, err := c.Disk.Record(keys.HardState.Of(1), &hard)
			disktest.Check(t, err)
			hard.Commit += 5 // As if the log had lost its end.
			b := c.Disk.Batch()
			b.PutRecord(keys.HardState.Of(1), &hard)
			disktest.Check(t, c.Disk.Write(b, true))
		})
		if why := p.stores[1].Find([]byte("k")).Status().Stopped; !errors.Is(why, base.ErrHalt) {
			t.Fatalf("the replica has not halted: %v", why)
		}
		p.set("k", "2")
		p.rest()
	})
}

// The store has taken the snapshot by then, so it must stop rather than go on without it.
func TestErrorInStagingASnapshotsRecordsStopsTheStoreAndLeavesNothing(t *testing.T) {
	runPair(t, ingestAll(), func(t *testing.T, p *pair) {
		p.set("a", "1")
		p.rest()
		p.onLoop(1, func(l *loop) { l.store.cfg.Events.Halt = nil })
		d := p.stores[1].Disk()
		d.FS = errorfs.Wrap(d.FS, errorfs.InjectorFunc(func(op errorfs.Op) error {
			if op.Kind == errorfs.OpCreate && strings.HasSuffix(op.Path, "-2.sst") { // After the receipts and the data.
				return errorfs.ErrInjected
			}
			return nil
		}))
		r := p.leader("a")
		changes := []rangedesc.Change{{Type: rangedesc.AddVoter, StoreID: 2}}
		if _, err := learner.Change(t.Context(), r.Replica, r.Status().Desc, changes, learner.Options{}); err == nil {
			t.Fatal("the snapshot did not fail")
		}
		p.stores[1].Wait()
		if left, err := d.FS.List(d.Staging()); !errors.Is(d.Err(), errorfs.ErrInjected) || len(left) > 0 || err != nil {
			t.Errorf("the disk has %v, and its staging %q, %v", d.Err(), left, err)
		}
	})
}

// gatedMachine writes nothing, and applies no command until it is closed.
type gatedMachine chan struct{}

func (m gatedMachine) Apply(base.ReadWriter, []byte) ([]byte, error) {
	<-m
	return nil, nil
}

func (gatedMachine) Query(base.Reader, []byte) ([]byte, error) { return nil, nil }

func TestLoneVoterDoesNotReadItsBacklogOverAndOver(t *testing.T) {
	runPair(t, Tuning{}, func(t *testing.T, p *pair) {
		open := make(gatedMachine)
		close(open)
		p.restart(0, func(c *Config) { c.Machine = open })
		for range 24 {
			p.set("k", strings.Repeat("v", 1<<20))
		}

		const mostRounds = 200
		gate, rounds := make(gatedMachine), 0
		release := sync.OnceFunc(func() { close(gate) })
		defer release()
		p.restart(0, func(c *Config) {
			c.Machine = gate
			c.Peers = roundHook{p, func() {
				rounds++
				if rounds == mostRounds {
					release()
				}
			}}
		})
		synctest.Wait()
		if rounds >= mostRounds {
			t.Errorf("the loop ran %d rounds and more while the machine held one entry", mostRounds)
		}
	})
}

func TestVoteIsNotRepeatedBeforeItIsDurable(t *testing.T) {
	runPair(t, Tuning{}, func(t *testing.T, p *pair) {
		votes := p.recordVotes()
		defer p.holdWrites(1)()
		p.deliver(voteRequest(9, 1))
		time.Sleep((doubtTicks + 1) * raftgroup.Tick)
		p.deliver(voteRequest(9, 1))
		if len(votes.granted) > 0 {
			t.Errorf("it voted for %v, which the disk lacks", votes.granted)
		}
	})
}

// slowContext gives other goroutines their chance whenever it is asked for its error.
type slowContext struct{ context.Context }

func (c slowContext) Err() error {
	time.Sleep(time.Millisecond)
	return c.Context.Err()
}

func TestSnapshotKeepsItsPlaceForTheIngestSlotWhileItIsConsidered(t *testing.T) {
	runPair(t, Tuning{}, func(t *testing.T, p *pair) {
		p.set("a", "1")
		p.rest()
		s := p.stores[1]
		in := p.emptySnapshot()
		defer func() { s.discard(in.tables) }()
		release := p.takeIngestSlot()
		var offering sync.WaitGroup
		defer offering.Wait()
		offering.Go(func() { _, _ = s.receiver.offer(slowContext{t.Context()}, in, true) })
		time.Sleep(raftgroup.Tick / 2)

		release()
		flush := s.Disk().NewTables(disk.Flushed)
		disktest.Check(t, flush.AwaitSlot(t.Context()))
		if s.Find([]byte("a")) == nil {
			t.Error("the flush took the slot ahead of the snapshot")
		}
		disktest.Check(t, flush.Discard())
	})
}

// emptySnapshot returns a staged snapshot of a new range, for the second store.
func (p *pair) emptySnapshot() *incoming {
	request := voteRequest(9, 1)
	state := replica.State{Desc: rangedesc.Descriptor{RangeID: 9, Replicas: []rangedesc.Replica{request.From, request.To}, NextReplicaID: 3}}
	in, err := newIncoming(&wire.SnapshotHeader{
		Range: 9, From: request.From, To: request.To, Term: request.Term,
		Image: wire.Image{State: wire.Encode(&state), Applied: wire.Applied{Last: raftlog.Origin()}},
	})
	disktest.Check(p.t, err)
	in.tables = snap.NewTables(p.stores[1].Disk(), state.Desc.Span)
	return in
}
