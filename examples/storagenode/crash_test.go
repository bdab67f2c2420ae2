package storagenode_test

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"math/rand/v2"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/cockroachdb/pebble/v2/vfs/errorfs"

	"github.com/rangekit/rangekit/examples/storagenode"
	"github.com/rangekit/rangekit/learner"
	"github.com/rangekit/rangekit/rangedesc"
	"github.com/rangekit/rangekit/replica"
	"github.com/rangekit/rangekit/replica/raftgroup"
	"github.com/rangekit/rangekit/replica/raftgroup/grouptest"
)

var seeds = flag.Uint64("seeds", 4, "how many seeds each crash test runs")

const stores = 5

// machine is a store's hardware.
type machine struct {
	disk *storagenode.Disk

	mu      sync.Mutex
	fs      *vfs.MemFS
	random  *rand.Rand
	syncs   int        // If positive, the power goes just before the last of this many more syncs.
	onCut   func()     // Cuts the store off, so that nobody hears of what it does afterwards.
	remains *vfs.MemFS // What the last power cut left, until the next start.
}

func (m *machine) start() (err error) {
	if m.disk != nil {
		check(m.disk.Close())
	}
	m.mu.Lock()
	if m.remains != nil {
		m.fs = m.remains
	}
	m.remains, m.syncs = nil, 0
	m.mu.Unlock()
	m.disk, err = storagenode.OpenDisk(errorfs.Wrap(m.fs, errorfs.InjectorFunc(m.beforeOp)), "")
	return err
}

func (m *machine) beforeOp(op errorfs.Op) error {
	if op.Kind != errorfs.OpFileSync && op.Kind != errorfs.OpFileSyncData {
		return nil
	}
	m.mu.Lock()
	m.syncs--
	due := m.syncs == 0
	m.mu.Unlock()
	if due {
		m.cutPower()
	}
	return nil
}

func (m *machine) cutPower() {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.remains == nil {
		m.onCut()
		m.remains = m.fs.CrashClone(vfs.CrashCloneCfg{UnsyncedDataPercent: 50 * m.random.IntN(3), RNG: m.random})
	}
}

// world is one range on Pebble, which a client writes to all the time.
type world struct {
	*grouptest.Cluster
	t        *testing.T
	r        *grouptest.Range
	random   *rand.Rand
	machines [stores + 1]*machine
	dark     [stores + 1]atomic.Bool // The store's power is cut.
	outcomes []error                 // Of the write of each key. The client owns it until it stops.
}

// withWorld runs a test, and then checks each write's outcome against each replica. The seed
// fixes the faults. Raft's timeouts and the scheduler vary from run to run.
func withWorld(t *testing.T, seed uint64, test func(*world)) {
	synctest.Test(t, func(t *testing.T) {
		w := &world{t: t, random: rand.New(rand.NewPCG(seed, 0))}
		for id := 1; id <= stores; id++ {
			m := &machine{fs: vfs.NewCrashableMem(), random: rand.New(rand.NewPCG(seed, uint64(id))), onCut: func() { w.dark[id].Store(true) }}
			w.machines[id] = m
			defer func() { check(m.disk.Close()) }()
		}
		w.Cluster = must(grouptest.New(grouptest.Config{
			Nodes: []rangedesc.NodeID{1, 2, 3, 4, 5}, AutoElect: true, Storage: w.boot,
			Retention: raftgroup.Retention{MinBytes: 64, MaxBytes: 256, Entries: 4},
		}))
		defer w.Close()
		w.Lose(func(m *raftgroup.Message) bool { return w.dark[m.From.StoreID].Load() })
		w.r = must(w.AddRange(rangedesc.Span{}, rangedesc.Placement{Voters: []rangedesc.StoreID{1, 2, 3}}))

		ctx, stop := context.WithCancel(t.Context())
		var client sync.WaitGroup
		defer client.Wait()
		defer stop()
		client.Go(func() { w.write(ctx) })
		time.Sleep(time.Second)
		test(w)
		stop()
		client.Wait()
		w.verify()
	})
}

func (w *world) boot(store rangedesc.StoreID) (raftgroup.Storage, error) {
	err := w.machines[store].start()
	w.dark[store].Store(false)
	return w.machines[store].disk, err
}

func key(i int) []byte { return []byte(strconv.Itoa(i)) }

func (w *world) write(ctx context.Context) {
	for ctx.Err() == nil {
		time.Sleep(50 * time.Millisecond)
		_, leader := w.r.Now()
		if leader == 0 {
			continue
		}
		host := w.Host(leader)
		old, err := host.Propose(ctx, 1, storagenode.PutCommand(key(len(w.outcomes)), []byte("x")))
		if len(old) > 0 {
			w.t.Errorf("write %d was applied twice", len(w.outcomes))
		}
		w.outcomes = append(w.outcomes, err)
	}
}

// rest waits until the range has a leader and no change is unfinished.
func (w *world) rest() (rangedesc.Descriptor, rangedesc.StoreID) {
	for range 60 {
		time.Sleep(time.Second)
		if desc, leader := w.r.Now(); leader != 0 && !desc.Changing() {
			return desc, leader
		}
	}
	desc, leader := w.r.Now()
	w.t.Fatalf("the range is stuck at %v", desc.StringLedBy(leader))
	return desc, leader
}

func (w *world) verify() {
	w.rest()
	time.Sleep(5 * time.Second) // For followers to catch up, and the removed to hear of it.
	desc, leader := w.rest()
	if !slices.Contains(w.outcomes, nil) {
		w.t.Error("no write succeeded")
	}
	for store := rangedesc.StoreID(1); store <= stores; store++ {
		if trouble := w.Host(store).Trouble(); len(trouble) > 0 {
			w.t.Errorf("%v: %v", store, trouble)
		}
		_, member := desc.OnStore(store)
		if _, err := w.Host(store).Replica(1); err == nil && !member {
			check(w.Host(store).Discard(w.t.Context(), desc)) // All the peers that it knew may have left.
		}
		if n := must(w.machines[store].disk.LogLen(1)); n > 8 || !member && n > 0 {
			w.t.Errorf("%v keeps %d entries of %v", store, n, desc)
		}
		for i, err := range w.outcomes {
			has := len(must(w.machines[store].disk.Get(1, key(i)))) > 0
			want := err == nil
			if errors.Is(err, replica.ErrAmbiguous) {
				want = len(must(w.machines[leader].disk.Get(1, key(i)))) > 0
			}
			if has != (want && member) {
				w.t.Fatalf("write %d returned %v, and is on %v: %v; the range is %v", i, err, store, has, desc)
			}
		}
	}
}

// change moves the range to three stores of which one is new, and checks that its answer
// holds once mend has run. With evict, the leader is not among them.
func (w *world) change(evict bool, onStep func(leader rangedesc.StoreID, step string), mend func()) {
	before, leader := w.rest()
	to := before.Placement(leader)
	out := 0
	if !evict {
		out = 1 + w.random.IntN(2)
	}
	for slices.Contains(before.Placement(0).Voters, to.Voters[out]) {
		to.Voters[out] = rangedesc.StoreID(1 + w.random.IntN(stores))
	}
	o := learner.Options{OnStep: func(_ context.Context, step string) { onStep(leader, step) }}
	_, err := learner.Change(w.t.Context(), w.r.Replica(leader), before, before.ChangesTo(to), o)
	mend()
	after, _ := w.rest()
	moved, stayed := after.Placement(0).SameStores(to), after.Placement(0).SameStores(before.Placement(0))
	if !moved && !stayed || err == nil && !moved || err != nil && !errors.Is(err, replica.ErrAmbiguous) && !stayed {
		w.t.Errorf("the change to %v returned %v, and the range ended as %v", to, err, after)
	}
}

func TestLeaderDiesAtEachStep(t *testing.T) {
	steps := []string{
		learner.StepCheck, learner.StepAdd, learner.StepFill, learner.StepSwap,
		learner.StepHandOver, learner.StepLeave, learner.StepRemove,
	}
	for seed := range *seeds {
		t.Run(fmt.Sprint("seed=", seed), func(t *testing.T) {
			withWorld(t, seed, func(w *world) {
				for _, step := range steps {
					w.killLeaderAt(step)
				}
			})
		})
	}
}

// killLeaderAt cuts the leader's power as a step begins, or once that step's entry has reached
// only some of its followers. The others must go on without it.
func (w *world) killLeaderAt(step string) {
	var victim rangedesc.StoreID
	var killer sync.WaitGroup
	var deaf atomic.Int32
	w.Lose(func(m *raftgroup.Message) bool { return int32(m.To.StoreID) == deaf.Load() })
	late, unlucky := w.random.IntN(2) == 0, 1+w.random.Int32N(stores)
	evict := step == learner.StepHandOver || step != learner.StepLeave && step != learner.StepRemove && w.random.IntN(2) == 0
	w.change(evict, func(leader rangedesc.StoreID, now string) {
		if now != step || victim != 0 {
			return
		}
		victim = leader
		deaf.Store(unlucky)
		killer.Go(func() {
			w.Kill(leader)
			w.machines[leader].cutPower()
			deaf.Store(0)
		})
		if !late {
			killer.Wait()
		}
	}, func() {
		killer.Wait()
		if victim == 0 {
			w.t.Fatalf("the change had no step %s", step)
		}
		w.rest()
		check(w.Restart(victim))
	})
}

func TestEveryStoreLosesPowerAtOnce(t *testing.T) {
	for seed := range *seeds {
		t.Run(fmt.Sprint("seed=", seed), func(t *testing.T) {
			withWorld(t, seed, func(w *world) {
				for range 4 {
					w.rest()
					time.Sleep(time.Duration(w.random.IntN(1000)) * time.Millisecond)
					for store := rangedesc.StoreID(1); store <= stores; store++ {
						w.Kill(store)
						w.machines[store].cutPower()
					}
					for store := rangedesc.StoreID(1); store <= stores; store++ {
						check(w.Restart(store))
					}
				}
				w.rest()
			})
		})
	}
}

// The power goes between two of a store's syncs, as it appends, restores or deletes a replica.
func TestFollowerLosesPowerInMidChange(t *testing.T) {
	for seed := range *seeds {
		t.Run(fmt.Sprint("seed=", seed), func(t *testing.T) {
			withWorld(t, seed, func(w *world) {
				for syncs := 1; syncs <= 10; syncs++ {
					var victim rangedesc.StoreID
					w.change(false, func(leader rangedesc.StoreID, step string) {
						if step != learner.StepCheck {
							return
						}
						victim = 1 + (leader+rangedesc.StoreID(w.random.IntN(stores-1)))%stores
						m := w.machines[victim]
						m.mu.Lock()
						defer m.mu.Unlock()
						m.syncs = syncs
					}, func() { check(w.Restart(victim)) })
				}
			})
		})
	}
}
