package engine

import (
	"errors"
	"testing"
	"testing/synctest"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/cockroachdb/pebble/v2/vfs/errorfs"

	"github.com/rangekit/rangekit/internal/storage/disk"
	"github.com/rangekit/rangekit/internal/storage/keys"
	"github.com/rangekit/rangekit/internal/testing/disktest"
)

func TestWriteIsVisibleBeforeItIsDurable(t *testing.T) {
	run(t, func(t *testing.T, r *rig) {
		release := r.hold(pebbleSyncs)
		var written, synced bool
		r.Batch().Put([]byte("k"), nil)
		r.AfterWrite(func() { written = has(t, r.disk, "k") })
		r.AfterSync(func() { synced = has(t, r.afterPowerCut(), "k") })
		r.settle()
		if !written || synced || r.engine.Syncs() != 0 {
			t.Fatalf("before the sync: written=%v synced=%v syncs=%d", written, synced, r.engine.Syncs())
		}
		release()
		r.settle()
		if !synced || r.engine.Syncs() != 1 {
			t.Errorf("after the sync: synced=%v syncs=%d", synced, r.engine.Syncs())
		}
	})
}

func TestWriteDuringASyncWaitsForTheNext(t *testing.T) {
	run(t, func(t *testing.T, r *rig) {
		release := r.hold(pebbleSyncs)
		r.AfterSync(func() {})
		r.settle()
		var durable bool
		r.Batch().Put([]byte("late"), nil)
		r.AfterSync(func() { durable = has(t, r.afterPowerCut(), "late") })
		release()
		r.settle()
		if !durable {
			t.Error("it was answered by the sync that began before it")
		}
	})
}

func TestTickSyncsWhatNothingWaitsForAndDoesNotCountIt(t *testing.T) {
	run(t, func(t *testing.T, r *rig) {
		r.Batch().Put([]byte("k"), nil)
		r.settle()
		if !r.NeedsTick() || has(t, r.afterPowerCut(), "k") {
			t.Fatal("it was synced with no tick")
		}
		r.Tick()
		r.settle()
		if r.NeedsTick() || !has(t, r.afterPowerCut(), "k") || r.engine.Syncs() != 0 {
			t.Errorf("needs a tick=%v, syncs=%d", r.NeedsTick(), r.engine.Syncs())
		}
	})
}

func TestClearSeesQueuedWritesAndSparesItsOwn(t *testing.T) {
	run(t, func(t *testing.T, r *rig) {
		r.Batch().Put([]byte("b"), nil)
		r.Batch().Put([]byte("outside"), nil)
		r.Commit()
		r.Batch().Put([]byte("c"), nil)
		r.Clear(keys.Bounds{Start: []byte("a"), End: []byte("d")})
		r.settle()
		if has(t, r.disk, "b") || !has(t, r.disk, "c") || !has(t, r.disk, "outside") {
			t.Errorf("the disk has %q", disktest.Dump(t, r.disk, keys.Bounds{Start: []byte("a")}))
		}
	})
}

func TestFailedDiskAnswersNothing(t *testing.T) {
	for name, fails := range map[string]func(errorfs.Op) bool{"journal": journalSyncs, "Pebble": pebbleSyncs} {
		t.Run(name, func(t *testing.T) {
			run(t, func(t *testing.T, r *rig) {
				l := r.newLog()
				r.setFault(func(op errorfs.Op) error {
					if fails(op) {
						return errorfs.ErrInjected
					}
					return nil
				})
				l.append(1, 1)
				r.AfterSync(func() { t.Error("a write was said to be durable") })
				r.settle()
				if !errors.Is(r.disk.Err(), errorfs.ErrInjected) {
					t.Errorf("the disk has %v", r.disk.Err())
				}
			})
		})
	}
}

func TestIngestDoesNotOutliveAnEarlierWrite(t *testing.T) {
	for name, ingest := range map[string]func(*testing.T, *rig, *disk.Tables){
		"of a worker": func(t *testing.T, r *rig, tables *disk.Tables) {
			disktest.Check(t, r.engine.Ingest(t.Context(), tables))
		},
		"of the loop": func(t *testing.T, r *rig, tables *disk.Tables) {
			r.Ingest(func(b disk.Batch) error { return errors.Join(tables.Ingest(t.Context(), keys.Bounds{}), b.Close()) })
		},
	} {
		t.Run(name, func(t *testing.T) {
			run(t, func(t *testing.T, r *rig) {
				r.Batch().Put([]byte("earlier"), nil)
				r.Commit()
				tables := r.disk.NewTables(disk.Flushed)
				disktest.Check(t, errors.Join(tables.Next(), tables.Set([]byte("later"), nil)))
				ingest(t, r, tables)
				r.settle()
				if d := r.afterPowerCut(); !has(t, d, "earlier") || !has(t, d, "later") {
					t.Errorf("the disk has %q", disktest.Dump(t, d, keys.Bounds{Start: []byte("a")}))
				}
			})
		})
	}
}

func TestIngestThatFailsFailsTheDisk(t *testing.T) {
	run(t, func(t *testing.T, r *rig) {
		r.AfterWrite(func() { t.Error("it was said to be written") })
		r.Ingest(func(b disk.Batch) error { return errors.Join(errorfs.ErrInjected, b.Close()) })
		r.settle()
		if r.disk.Err() == nil {
			t.Error("later writes could rely on one that was never made")
		}
	})
}

func TestEveryKindOfOperationIsWatched(t *testing.T) {
	for name, c := range map[string]struct {
		holds func(errorfs.Op) bool
		start func(*rig, *testLog)
	}{
		"the journal's sync": {journalSyncs, func(_ *rig, l *testLog) { l.append(1, 1) }},
		"Pebble's sync":      {pebbleSyncs, func(r *rig, _ *testLog) { r.AfterSync(func() {}) }},
		"a read of the log":  {tableReads, func(_ *rig, l *testLog) { l.get(l.Truncated() + 1) }},
		"a write that reads": {tableReads, func(r *rig, _ *testLog) { r.Clear(keys.Log.All()) }},
	} {
		t.Run(name, func(t *testing.T) {
			run(t, func(t *testing.T, r *rig) {
				l := r.coldLog(3)
				release := r.hold(c.holds)
				c.start(r, l)
				r.settle() // If the owner waited for the disk, this would never return.
				began := time.Now()
				<-r.engine.StallChanged()
				if took := time.Since(began); !r.engine.Stalled() || took != StallAfter {
					t.Errorf("stalled=%v after %v", r.engine.Stalled(), took)
				}
				release()
				<-r.engine.StallChanged()
				if r.engine.Stalled() {
					t.Error("it is still stalled")
				}
			})
		})
	}
}

func TestDiskThatDoesNotSayItsSpaceGoesOnServing(t *testing.T) {
	run(t, func(t *testing.T, r *rig) {
		defer r.hold(func(op errorfs.Op) bool { return op.Kind == errorfs.OpGetDiskUsage })()
		began := time.Now()
		if space, err := r.engine.Space(t.Context()); space != (Space{100, 60}) || err != nil || time.Since(began) != spaceWait {
			t.Errorf("got %+v, %v after %v", space, err, time.Since(began))
		}
		time.Sleep(2 * StallAfter)
		if r.engine.Stalled() {
			t.Error("it has stalled")
		}
	})
}

func TestLastSpaceLagsByOneCall(t *testing.T) {
	run(t, func(t *testing.T, r *rig) {
		r.files.TestingSetDiskUsage(vfs.DiskUsage{AvailBytes: 7, TotalBytes: 100})
		before := r.engine.LastSpace()
		synctest.Wait()
		if after := r.engine.LastSpace(); before != (Space{100, 60}) || after != (Space{100, 7}) {
			t.Errorf("got %+v and then %+v", before, after)
		}
	})
}

func TestCloseFinishesWhatIsQueuedAndRefusesTheRest(t *testing.T) {
	run(t, func(t *testing.T, r *rig) {
		r.Batch().Put([]byte("last"), nil)
		r.Close(true)
		r.engine.Close()
		if !has(t, r.afterPowerCut(), "last") {
			t.Error("the last write is not durable")
		}
		if err := r.engine.Barrier(t.Context()); !errors.Is(err, errClosed) {
			t.Errorf("a later call gave %v", err)
		}
	})
}
