package store

import (
	"context"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"go.etcd.io/raft/v3/raftpb"

	"github.com/rangekit/rangekit/internal/storage/disk"
	"github.com/rangekit/rangekit/internal/storage/keys"
	"github.com/rangekit/rangekit/internal/testing/disktest"
	"github.com/rangekit/rangekit/internal/wire"
	"github.com/rangekit/rangekit/learner"
	"github.com/rangekit/rangekit/rangedesc"
	"github.com/rangekit/rangekit/replica"
	"github.com/rangekit/rangekit/replica/raftgroup"
)

func TestReplicaWaitsForItsSnapshotsWrite(t *testing.T) {
	runPair(t, Tuning{}, func(t *testing.T, p *pair) {
		release := p.holdWrites(1)
		defer release()
		p.onLoop(1, func(l *loop) {
			in := p.emptySnapshot()
			in.tables = nil
			_, _, err := (&offer{loop: l, in: in, install: true}).consider(t.Context())
			disktest.Check(t, err)
		})
		p.cut.Store(true)
		p.onLoop(1, func(l *loop) {
			m := l.members[9]
			entry := raftgroup.Entry{Term: m.log.Hard().Term, Data: wire.Encode(&wire.Entry{Commands: []wire.Command{*setting("a", "1")}})}
			leader, _ := m.driver.Leader()
			l.receive(&raftgroup.Message{
				Range: 9, From: leader, To: m.driver.Self(), Type: int32(raftpb.MsgApp), Term: entry.Term,
				Index: m.log.Last(), LogTerm: m.log.Term(m.log.Last()), Commit: m.log.Last() + 1, Entries: []raftgroup.Entry{entry},
			})
		})
		p.onLoop(1, func(l *loop) {
			if m := l.members[9]; m.driver.Hard().Commit == m.applied.Last.Index || m.unflushed.data != nil || l.idle(m) {
				t.Errorf("it has committed %d and applied %d, and busy=%v", m.driver.Hard().Commit, m.applied.Last.Index, m.busy())
			}
		})
	})
}

func TestNewRangeHasNoVoteUntilItsSplitIsDurable(t *testing.T) {
	runPair(t, Tuning{}, func(t *testing.T, p *pair) {
		p.change("a", rangedesc.AddVoter)
		p.rest()
		release := p.holdWrites(1)
		defer release()
		p.split("m")
		time.Sleep(4 * time.Second)
		for _, s := range p.stores {
			if s.Find([]byte("z")).Status().Leader != 0 {
				t.Errorf("%v knows of a leader", s.ID())
			}
		}
		release()
		time.Sleep(4 * time.Second)
		p.set("z", "1")
	})
}

// wrapJournal writes enough to take a journal of 4 KiB segments round.
func (p *pair) wrapJournal(key string) {
	for range 20 {
		p.set(key, "filler")
		synctest.Wait()
	}
}

func TestLogOfARemovedReplicaIsNeverSpilled(t *testing.T) {
	runPair(t, Tuning{SegmentBytes: 4 << 10}, func(t *testing.T, p *pair) {
		p.change("a", rangedesc.AddVoter)
		p.split("m")
		p.rest()
		id := p.leader("z").id
		p.change("z", rangedesc.RemoveVoter)
		p.wrapJournal("a")
		for _, kind := range []keys.Kind{keys.Log, keys.HardState} {
			if left := disktest.Dump(t, p.stores[1].Disk(), kind.AllOf(id)); len(left) > 0 {
				t.Errorf("the disk has %q", left)
			}
		}
	})
}

func TestLogThatASnapshotReplacedIsNeverSpilled(t *testing.T) {
	tuning := Tuning{SegmentBytes: 4 << 10, Retention: raftgroup.Retention{MinBytes: 1, MaxBytes: 1, Entries: 1}}
	runPair(t, tuning, func(t *testing.T, p *pair) {
		p.change("k", rangedesc.AddNonVoter)
		p.set("k", "seen")
		synctest.Wait()
		var last uint64
		p.onLoop(1, func(l *loop) { last = l.members[1].log.Last() })
		p.cut.Store(true)
		p.wrapJournal("k")
		p.rest()
		p.cut.Store(false)
		p.rest()
		p.wrapJournal("k")
		replaced := keys.Bounds{Start: keys.Log.At(1, 0), End: keys.Log.At(1, last+1)}
		if left := disktest.Dump(t, p.stores[1].Disk(), replaced); len(left) > 0 {
			t.Errorf("the disk has %q", left)
		}
	})
}

func TestReplicaThatLeftMemoryDoesNotVoteTwice(t *testing.T) {
	runPair(t, Tuning{}, func(t *testing.T, p *pair) {
		votes := p.recordVotes()
		p.deliver(voteRequest(9, 1))
		time.Sleep((doubtTicks + 1) * raftgroup.Tick)
		if h, err := p.stores[1].Holdings(t.Context()); h.Uninitialised != 0 || err != nil {
			t.Fatalf("it holds %+v, %v", h, err)
		}
		p.deliver(voteRequest(9, 3))
		if !slices.Equal(votes.granted, []rangedesc.ReplicaID{1}) {
			t.Errorf("it voted for %v", votes.granted)
		}
	})
}

func TestRemovedReplicaIsNotRevivedByAMessage(t *testing.T) {
	runPair(t, Tuning{}, func(t *testing.T, p *pair) {
		p.change("a", rangedesc.AddVoter)
		p.change("a", rangedesc.RemoveVoter)
		p.rest()
		votes := p.recordVotes()
		p.deliver(voteRequest(1, 1))
		if len(votes.granted) > 0 {
			t.Errorf("it voted for %v", votes.granted)
		}
	})
}

func TestSnapshotThatWaitsForTheIngestSlotKeepsFlushesFromIt(t *testing.T) {
	runPair(t, ingestAll(), func(t *testing.T, p *pair) {
		p.set("a", "1")
		p.rest()
		release := p.takeIngestSlot()
		defer p.startAdding()()

		resume := make(chan struct{}) // The loop is kept busy, so that the flush would be quicker.
		defer close(resume)
		p.stores[1].inbox.post(func(*loop) { <-resume })
		synctest.Wait()
		release()
		flush := p.stores[1].Disk().NewTables(disk.Flushed)
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		if flush.AwaitSlot(ctx) == nil {
			t.Error("the flush took the slot")
		}
		disktest.Check(t, flush.Discard())
	})
}

func TestSnapshotThatWaitsForAFlushLeavesItTheIngestSlot(t *testing.T) {
	runPair(t, ingestAll(), func(t *testing.T, p *pair) {
		p.set("a", "1")
		p.rest()
		release := p.takeIngestSlot()
		defer p.startAdding()()
		p.onLoop(1, func(l *loop) { l.recipient(new(voteRequest(1, 1))).flushing = true })
		defer p.onLoop(1, func(l *loop) { l.members[1].flushing = false })
		release()

		flush := p.stores[1].Disk().NewTables(disk.Flushed)
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		if err := flush.AwaitSlot(ctx); err != nil {
			t.Errorf("the flush did not get the slot: %v", err)
		}
		disktest.Check(t, flush.Discard())
	})
}

// In a table, a range tombstone does not delete the keys beside it.
func TestPendingWriteStaysOutOfASnapshotsIngest(t *testing.T) {
	runPair(t, ingestAll(), func(t *testing.T, p *pair) {
		p.set("a", "1")
		p.rest()
		p.onLoop(1, func(l *loop) {
			l.whenIdle(func() bool { // In each round, this goes before the snapshot.
				if l.index.Len() > 0 {
					return true
				}
				l.writes.Batch().Put(keys.Log.At(9, 1), nil)
				l.writes.Batch().DropAll(keys.Log.AllOf(9))
				return false
			})
		})
		release := p.takeIngestSlot()
		wait := p.startAdding()
		release()
		wait()
		if left := disktest.Dump(t, p.stores[1].Disk(), keys.Log.AllOf(9)); len(left) > 0 {
			t.Errorf("the disk has %q", left)
		}
	})
}

func TestLeaderSendsEntriesAsSoonAsTheyAreLoaded(t *testing.T) {
	runPair(t, Tuning{SegmentBytes: 4 << 10}, func(t *testing.T, p *pair) {
		p.change("k", rangedesc.AddNonVoter)
		p.cut.Store(true)
		p.wrapJournal("k")
		p.rest()
		release := p.holdReads(0)
		p.cut.Store(false)
		time.Sleep(time.Second + raftgroup.Tick/2)
		var before, after uint64
		p.onLoop(1, func(l *loop) { before = l.members[1].log.Last() })
		release()
		synctest.Wait()
		p.onLoop(1, func(l *loop) { after = l.members[1].log.Last() })
		if after == before {
			t.Errorf("the follower's log still ends at %d", after)
		}
	})
}

func TestEntriesAreAppliedAsSoonAsTheyAreLoaded(t *testing.T) {
	runPair(t, Tuning{}, func(t *testing.T, p *pair) {
		p.set("k", "old")
		p.set("k", "new")
		p.restart(0, func(*Config) {})
		began := time.Now()
		p.want("k", "new")
		if took := time.Since(began); took >= raftgroup.Tick {
			t.Errorf("it took %v", took)
		}
	})
}

// A snapshot's sender relies on that.
func TestTransactionIsQueuedBeforeItsRoundEnds(t *testing.T) {
	runPair(t, Tuning{}, func(t *testing.T, p *pair) {
		s, resume := p.stores[0], make(chan struct{})
		defer close(resume)
		p.onLoop(0, func(l *loop) {
			s.cfg.Peers = roundHook{p, func() {
				if l.index.Len() == 2 {
					<-resume
				}
			}}
		})
		p.split("m")
		synctest.Wait()
		if states := disktest.Dump(t, s.Disk(), keys.State.All()); len(states) != 2 {
			t.Errorf("the disk has %d ranges", len(states))
		}
	})
}

func TestFlushDoesNotOutliveItsReplica(t *testing.T) {
	runPair(t, Tuning{}, func(t *testing.T, p *pair) {
		p.change("k", rangedesc.AddVoter)
		p.set("k", "old")
		p.rest()
		release := p.holdReads(1) // A flush reads the old values.
		defer release()
		p.set("k", "new")
		time.Sleep(time.Second)
		p.change("k", rangedesc.RemoveVoter)
		synctest.Wait()
		release()
		p.rest()
		if left := disktest.Dump(t, p.stores[1].Disk(), keys.Data.All()); len(left) > 0 {
			t.Errorf("the disk has %q", left)
		}
	})
}

func TestMergeWaitsForItsRightSideToBeIdle(t *testing.T) {
	runPair(t, Tuning{}, func(t *testing.T, p *pair) {
		p.split("m")
		left, right, id := p.leader("a"), p.leader("z"), replica.NewOpID()
		commit := func(r *Range, txn replica.Txn, then func(context.Context, *replica.Owner) error) error {
			_, err := learner.Own(t.Context(), r.Replica, learner.Options{}, func(ctx context.Context, owner *replica.Owner) error {
				txn.Generation, txn.MergeID = r.Status().Desc.Generation, id
				if err := owner.Commit(ctx, txn); err != nil || then == nil {
					return err
				}
				return then(ctx, owner)
			})
			return err
		}
		setFlushing := func(flushing bool) {
			right.post(func(m *member) { m.flushing = flushing })
		}
		begin := replica.Txn{Kind: replica.BeginMerge, Next: right.Status().Desc}
		disktest.Check(t, commit(left, begin, func(ctx context.Context, owner *replica.Owner) error {
			disktest.Check(t, commit(right, replica.Txn{Kind: replica.Freeze}, nil))
			setFlushing(true)
			began := time.Now()
			time.AfterFunc(time.Second, func() { setFlushing(false) })
			err := owner.Commit(ctx, replica.Txn{Kind: replica.CommitMerge, MergeID: id, Decides: true})
			if took := time.Since(began); took < time.Second {
				t.Errorf("it committed after %v", took)
			}
			return err
		}))
	})
}

// The second store misses a split, and learns of its removal from a descriptor that has
// only the left part. It still holds the whole span, and will clear it.
func TestRemovalDoesNotClearALaterSnapshotsData(t *testing.T) {
	runPair(t, Tuning{}, func(t *testing.T, p *pair) {
		p.change("z", rangedesc.AddNonVoter)
		p.set("z", "kept")
		p.rest()
		p.cut.Store(true)
		p.split("m")
		p.change("a", rangedesc.RemoveNonVoter)
		p.change("z", rangedesc.RemoveNonVoter)
		p.onLoop(1, func(l *loop) { l.members[1].flushing = true })
		disktest.Check(t, p.stores[1].Prove(t.Context(), []rangedesc.Descriptor{p.leader("a").Status().Desc}))
		p.cut.Store(false)

		time.AfterFunc(time.Second, func() { p.stores[1].inbox.post(func(l *loop) { l.members[1].flushing = false }) })
		p.change("z", rangedesc.AddNonVoter)
		p.rest()
		if data := disktest.Dump(t, p.stores[1].Disk(), keys.Data.All()); len(data) != 1 {
			t.Errorf("the disk has %q", data)
		}
	})
}
