package rangetest_test

import (
	"bytes"
	"context"
	"errors"
	"flag"
	"fmt"
	"log/slog"
	"math"
	"math/rand/v2"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/anishathalye/porcupine"

	"github.com/rangekit/rangekit"
	"github.com/rangekit/rangekit/rangedesc"
	"github.com/rangekit/rangekit/rangetest"
)

var (
	seeds     = flag.Uint64("seeds", 40, "how many seeds the torture test runs")
	firstSeed = flag.Uint64("seed", 1, "the first seed of the torture test")
)

const tortureKeys = 12

func seedCount() uint64 {
	if testing.Short() {
		return *seeds / 4
	}
	return *seeds
}

// TestTorture runs random requests and operations under random faults. One seed
// in five has no faults, and then no request may fail.
func TestTorture(t *testing.T) {
	for seed := *firstSeed; seed < *firstSeed+seedCount(); seed++ {
		t.Run(fmt.Sprint("seed=", seed), func(t *testing.T) {
			t.Parallel()
			torment(t, seed)
		})
	}
}

// torture is one run.
type torture struct {
	t          *testing.T
	c          *rangetest.Cluster
	seed       uint64
	calm       bool
	auto       bool
	began      time.Time
	clock      atomic.Int64 // Orders calls and returns, which virtual time may not.
	length     time.Duration
	disaster   func() // If set, it follows the last fault.
	failedDisk map[rangedesc.StoreID]bool
	doomed     []rangedesc.StoreID // Those that were set to crash at some later sync.
	ills       ills
	// clientCutOff says that the dialled client is cut off from a node.
	clientCutOff bool
	// redundant says that no range is given fewer than three voters, so that one store's
	// data may be destroyed. victim is that store, once it has been.
	redundant bool
	victim    rangedesc.StoreID
	restored  bool      // The victim is an old copy.
	features  *features // Nil in a run that has none.

	mu       sync.Mutex
	schedule strings.Builder
	history  []porcupine.Operation
	unasked  map[rangeSecond]int             // How many operations the cluster has made by itself.
	excused  map[rangedesc.RangeID]time.Time // Until when each may be out, as a fault has only just met it.
}

func newTorture(seed uint64) *torture {
	return &torture{seed: seed, failedDisk: map[rangedesc.StoreID]bool{}, unasked: map[rangeSecond]int{}, excused: map[rangedesc.RangeID]time.Time{}}
}

func torment(t *testing.T, seed uint64) {
	x := newTorture(seed)
	x.calm, x.length = seed%5 == 0, 20*time.Second
	random := x.random(0)
	x.auto = random.IntN(2) == 0
	x.redundant = x.auto && seed%2 == 1
	o := rangetest.Options{
		Machine: ledger{}, Seed: seed, Manual: !x.auto, Large: random.IntN(3) > 0,
		Nodes: 4 + random.IntN(2), StoresPerNode: 1 + random.IntN(5)/4,
		Events: rangekit.Events{Halt: x.noteHalt, Operation: x.noteOperation},
		Logger: slog.New(slog.NewTextHandler(x, &slog.HandlerOptions{Level: slog.LevelWarn})),
	}
	if seed%7 < 3 { // So that followers send snapshots.
		o.Localities = []string{"region=a", "region=b", "region=a", "region=b", "region=b"}
	}
	if seed%4 == 1 || seed%4 == 2 {
		x.features = &features{torture: x, marks: map[string]*mark{}}
		o.Lead = x.features.lead
	}
	defer x.report(t)
	final := map[string]string{}
	rangetest.Run(t, o, func(t *testing.T, c *rangetest.Cluster) {
		x.t, x.c, x.began = t, c, time.Now()
		x.note("%d nodes of %d stores, large=%v, auto=%v, calm=%v", o.Nodes, o.StoresPerNode, o.Large, x.auto, x.calm)
		if err := c.Client().SetPolicy(t.Context(), rangekit.Policy{MaxRangeBytes: 1 << 10, MinRangeBytes: 300, DeadAfter: time.Second}); err != nil {
			t.Fatal(err)
		}
		c.SkewSyncs([]time.Duration{0, 0, 3 * time.Millisecond}[seed%3], []time.Duration{0, 40 * time.Millisecond, 0}[seed%3])
		if x.features != nil {
			defer x.features.start()()
		}
		x.run()
		x.audit()
		x.replaceOldCopy()
		if err := c.Check(); err != nil {
			t.Fatal(err)
		}
		for i := range tortureKeys {
			value, err := x.access(c.Client(), access{key: tortureKey(i)}, nil, time.Minute)
			if final[tortureKey(i)] = value; err != nil {
				t.Fatalf("reading after the faults: %v", err)
			}
		}
		if x.features != nil {
			x.features.check(final)
		}
	})
	if !t.Failed() {
		x.judge(t, final)
	}
}

func (x *torture) report(t *testing.T) {
	if name, _, _ := strings.Cut(t.Name(), "/"); t.Failed() {
		t.Logf("seed %d failed. To run it again: go test ./rangetest -run '^%s$' -seed %d -seeds 2 -count 20\n%s", x.seed, name, x.seed, &x.schedule)
	}
}

func (x *torture) random(stream uint64) *rand.Rand { return rand.New(rand.NewPCG(x.seed, stream)) }

func (x *torture) note(format string, args ...any) {
	_, _ = fmt.Fprintf(x, "%9.4fs %s\n", time.Since(x.began).Seconds(), fmt.Sprintf(format, args...))
}

// Write adds to the schedule.
func (x *torture) Write(p []byte) (int, error) {
	x.mu.Lock()
	defer x.mu.Unlock()
	return x.schedule.Write(p)
}

func (x *torture) run() {
	x.forgetIlls()
	var actors sync.WaitGroup
	stream := uint64(0)
	repeat := func(pause, length time.Duration, act func(*rand.Rand), last func()) {
		stream++
		random := x.random(stream)
		actors.Go(func() {
			for time.Since(x.began) < length {
				// Bursts and lulls, so that things coincide and ranges also fall asleep.
				time.Sleep(time.Duration(math.Pow(random.Float64(), 4) * float64(5*pause)))
				act(random)
			}
			if last != nil {
				last()
			}
		})
	}
	for range 4 {
		repeat(200*time.Millisecond, x.length, x.request, nil)
	}
	for range 3 {
		repeat(600*time.Millisecond, x.length, x.operate, nil)
	}
	if x.disaster != nil {
		repeat(100*time.Millisecond, x.length/2, x.fault, x.disaster)
	} else if !x.calm {
		repeat(time.Second, x.length, x.fault, nil)
	} else {
		repeat(200*time.Millisecond, x.length, func(*rand.Rand) { x.pollStatus() }, nil)
	}
	if x.seed%4 == 0 && x.disaster == nil {
		repeat(time.Second, x.length, x.writeBulk, nil)
	}
	if x.features != nil {
		repeat(400*time.Millisecond, x.length, x.features.use, nil)
	}
	actors.Wait()
}

func (x *torture) token() string { return fmt.Sprintf("<%d>", x.clock.Add(1)) }

// writeBulk gives the ranges data that takes several chunks, frames and segments. It is beside
// the keys of the history, and only the final comparison of the replicas looks at it.
func (x *torture) writeBulk(random *rand.Rand) {
	ctx, cancel := context.WithTimeout(context.Background(), 10*time.Second)
	defer cancel()
	key := fmt.Appendf(nil, "%s/%d", tortureKey(random.IntN(tortureKeys)), random.IntN(2))
	payload := bytes.Repeat([]byte(x.token()), 1<<(8+random.IntN(9)))
	if _, err := x.client(random).Write(ctx, rangekit.Request{Span: rangedesc.Point(key), Payload: payload}); err != nil && x.calm {
		x.t.Errorf("writing %s: %v", key, err)
	}
}

func tortureKey(i int) string { return fmt.Sprintf("k%02d", i) }

// client returns the dialled client, or that of a node.
func (x *torture) client(random *rand.Rand) *rangekit.Client {
	if store := pick(random, x.c.Stores()); random.IntN(2) == 0 && x.c.Running(store) {
		return x.c.Node(store).Client
	}
	return x.c.Client()
}

func pick[T any](random *rand.Rand, from []T) T { return from[random.IntN(len(from))] }

func (x *torture) request(random *rand.Rand) {
	in := access{key: tortureKey(random.IntN(tortureKeys))}
	var id []byte
	if random.IntN(3) > 0 {
		in.token = x.token()
		if random.IntN(2) == 0 {
			id = []byte(in.token)
		}
	}
	timeout := pick(random, []time.Duration{300 * time.Millisecond, 2 * time.Second, 6 * time.Second})
	if x.calm {
		timeout = 10 * time.Second
	}
	if _, err := x.access(x.client(random), in, id, timeout); err != nil &&
		(x.calm || !isAny(err, rangekit.ErrAmbiguous, rangekit.ErrUnavailable, rangekit.ErrClosed)) {
		x.note("%+v: %v", in, err)
		x.t.Errorf("%+v failed: %v", in, err)
	}
}

func isAny(err error, classes ...error) bool {
	for _, class := range classes {
		if errors.Is(err, class) {
			return true
		}
	}
	return false
}

// access makes a request and records it. A write with an ID is now and then sent
// twice, and must then give the same result.
func (x *torture) access(client *rangekit.Client, in access, id []byte, timeout time.Duration) (string, error) {
	ctx, cancel := context.WithTimeout(context.Background(), timeout)
	defer cancel()
	send, req := client.Read, rangekit.Request{Span: rangedesc.Point([]byte(in.key)), Payload: []byte(in.token), ID: id}
	if in.token != "" {
		send = client.Write
	} else if x.clock.Load()%2 == 0 {
		req.Mode = rangekit.FromNearest
	}
	began, op := time.Now(), porcupine.Operation{Input: in, Call: x.clock.Add(1)}
	value, err := send(ctx, req)
	op.Output, op.Return = outcome{value: string(value)}, x.clock.Add(1)
	if took := time.Since(began); took > timeout {
		x.t.Errorf("%+v took %v, past its deadline of %v", in, took, timeout)
	}
	if id != nil && err == nil && op.Call%4 == 0 {
		if again, err := x.c.Client().Write(ctx, req); err == nil && string(again) != string(value) {
			x.t.Errorf("%+v gave %q, and then %q", in, value, again)
		}
	}
	if errors.Is(err, rangekit.ErrAmbiguous) && in.token != "" {
		op.Output, op.Return = outcome{unknown: true}, math.MaxInt64
	} else if err != nil {
		return "", err // It is left out, so it must never be seen.
	}
	x.mu.Lock()
	defer x.mu.Unlock()
	x.history = append(x.history, op)
	return string(value), err
}

func (x *torture) judge(t *testing.T, final map[string]string) {
	if len(x.history) < 2*tortureKeys {
		t.Logf("only %d requests got an answer", len(x.history))
	}
	for _, part := range ledgerModel.Partition(settled(x.history, final)) {
		if result := porcupine.CheckOperationsTimeout(ledgerModel, part, time.Minute); result != porcupine.Ok {
			t.Errorf("the history of %s is not linearizable (%v)", part[0].Input.(access).key, result)
			for _, op := range part {
				t.Logf("%d-%d %s", op.Call, op.Return, ledgerModel.DescribeOperation(op.Input, op.Output))
			}
			return
		}
	}
}
