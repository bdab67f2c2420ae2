package rangetest_test

import (
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/rangekit/rangekit"
	"github.com/rangekit/rangekit/kv"
	"github.com/rangekit/rangekit/rangedesc"
	"github.com/rangekit/rangekit/rangetest"
	"github.com/rangekit/rangekit/scatter"
)

// placed is a cluster of kv that counts its operations.
type placed struct {
	*guest
	operations atomic.Int64
}

func runPlaced(t *testing.T, o rangetest.Options, test func(*testing.T, *placed)) {
	t.Parallel()
	if testing.Short() {
		t.Skip("it makes many requests")
	}
	p := &placed{}
	o.Machine = kv.Machine{}
	o.Events.Operation = func(e rangekit.OperationEvent) {
		p.operations.Add(1)
		t.Log(time.Now().Format("04:05.0"), e.Kind, "by", e.Reason, e.After, e.Err)
	}
	rangetest.Run(t, o, func(t *testing.T, c *rangetest.Cluster) {
		p.guest = &guest{Cluster: c, t: t}
		test(t, p)
	})
}

func numbered(i int) []byte { return fmt.Appendf(nil, "%06d", i) }

func (p *placed) status() rangekit.Status {
	status, err := p.Client().Status(p.t.Context(), rangedesc.Span{})
	p.must(err)
	return status
}

// highest returns the highest figure of any store, over the mean.
func (p *placed) highest(figure func(rangekit.StoreInfo) float64) float64 {
	var sum, most float64
	stores := p.status().Stores
	for _, s := range stores {
		sum += figure(s)
		most = max(most, figure(s))
	}
	return most / sum * float64(len(stores))
}

func cost(s rangekit.StoreInfo) float64 { return s.Load.Cost }

func usedShare(s rangekit.StoreInfo) float64 { return float64(s.Bytes) / float64(s.Capacity) }

// offer makes 1,200 requests a second until it is stopped. They come in bursts, which share their messages.
func (p *placed) offer(request func(ctx context.Context, db *kv.Client, n int) error) (stop func()) {
	const clients, every = 120, 100 * time.Millisecond
	var stopped atomic.Bool
	var running sync.WaitGroup
	var n atomic.Int64
	db := kv.New(p.Node(1).Client)
	for range clients {
		running.Go(func() {
			for tick := time.Tick(every); !stopped.Load(); <-tick {
				if err := request(context.Background(), db, int(n.Add(1))); err != nil {
					p.t.Error(err)
					return
				}
			}
		})
	}
	return sync.OnceFunc(func() {
		stopped.Store(true)
		running.Wait()
	})
}

func (p *placed) read(key func() []byte) (stop func()) {
	return p.offer(func(ctx context.Context, db *kv.Client, _ int) error {
		_, _, err := db.Get(ctx, key())
		return err
	})
}

// spreadRanges makes so many ranges, each starting at its number, and scatters them.
func (p *placed) spreadRanges(n int) {
	var keys [][]byte
	for i := 1; i < n; i++ {
		keys = append(keys, numbered(i))
	}
	p.must(p.Client().Split(p.t.Context(), keys...))
	_, err := p.Client().Scatter(p.t.Context(), rangedesc.Span{}, scatter.Options{})
	p.must(err)
}

func (p *placed) fill(i int) {
	p.must(kv.New(p.Client()).Put(p.t.Context(), numbered(i), make([]byte, 256<<10)))
}

func TestStoreWhoseRangesFillShedsSome(t *testing.T) {
	runPlaced(t, rangetest.Options{Nodes: 6}, func(t *testing.T, p *placed) {
		p.spreadRanges(120)
		filled := 0
		for i, r := range p.status().Ranges {
			if _, there := r.Desc.OnStore(1); there && filled < 24 {
				p.fill(i)
				filled++
			}
		}
		time.Sleep(time.Second)
		before := p.highest(usedShare)
		time.Sleep(time.Minute)
		if after := p.highest(usedShare); before < 1.9 || after > 1.1 {
			t.Errorf("the fullest store went from %.2f to %.2f of the mean", before, after)
		}
	})
}

func TestSmallDiskAndNearlyFullDiskHoldLess(t *testing.T) {
	runPlaced(t, rangetest.Options{Nodes: 6}, func(t *testing.T, p *placed) {
		p.spreadRanges(40)
		p.SetDiskSize(5, 1<<39, 1<<39)
		p.SetFreeSpace(6, 1<<40/10)
		time.Sleep(2 * time.Minute)
		// The 120 replicas are shared as 1, 1, 1, 1, 0.5 and 0.3.
		if stores := p.status().Stores; stores[4].Replicas < 11 || stores[4].Replicas > 14 || stores[5].Replicas > 9 {
			t.Errorf("the small disk has %d replicas, and the nearly full one %d", stores[4].Replicas, stores[5].Replicas)
		}
	})
}

func TestHotRangeIsSpreadAndLaterMerged(t *testing.T) {
	wholeHundreds := func(key []byte) []byte { return key[:min(len(key), 4)] }
	runPlaced(t, rangetest.Options{Nodes: 6, SplitKey: wholeHundreds}, func(t *testing.T, p *placed) {
		time.Sleep(15 * time.Second) // Each node's join was a write to this range.
		stop := p.read(func() []byte { return numbered(rand.IntN(100_000)) })
		defer stop()
		time.Sleep(10 * time.Second)
		if got := p.status().Ranges[0].Load; got.Reads < 1100 || got.Reads > 1300 || got.Writes != 0 {
			t.Errorf("the range's load is %+v", got)
		}
		time.Sleep(50 * time.Second)
		settled, ranges := p.operations.Load(), p.status().Ranges
		if busiest := p.highest(cost); busiest > 1.25 || len(ranges) > 60 {
			t.Errorf("after a minute the busiest store has %.2f of the mean, in %d ranges", busiest, len(ranges))
		}
		if slices.ContainsFunc(ranges, func(r rangekit.RangeStatus) bool { return len(r.Desc.Span.Start) > 4 }) {
			t.Errorf("a record was cut: %v", ranges)
		}
		time.Sleep(90 * time.Second)
		if later := p.operations.Load() - settled; later > 0 {
			t.Errorf("a steady load caused %d more operations", later)
		}
		stop()
		time.Sleep(3 * time.Minute)
		if n := len(p.status().Ranges); n != 1 {
			t.Errorf("%d ranges are left", n)
		}
	})
}

// Most of the ranges that balancing could move for their counts are idle, so it takes moves for load.
func TestHotRangeAmongIdleOnesIsSpread(t *testing.T) {
	runPlaced(t, rangetest.Options{Nodes: 6}, func(t *testing.T, p *placed) {
		p.spreadRanges(120)
		time.Sleep(15 * time.Second)
		defer p.read(func() []byte { return fmt.Append(numbered(7), rand.IntN(5000)) })()
		time.Sleep(time.Minute)
		if busiest := p.highest(cost); busiest > 1.25 {
			t.Errorf("after a minute the busiest store has %.2f of the mean", busiest)
		}
	})
}

func TestLoadThatCausesNoOperation(t *testing.T) {
	anyKey := func(p *placed) func() { return p.read(func() []byte { return numbered(rand.IntN(5000)) }) }
	for name, c := range map[string]struct {
		policy rangekit.Policy
		ranges int
		start  func(*placed) (stop func())
		named  string
	}{
		"one hot key": {named: `one key, "000007"`, start: func(p *placed) func() { return p.read(func() []byte { return numbered(7) }) }},
		"appends": {named: "append", start: func(p *placed) func() {
			return p.offer(func(ctx context.Context, db *kv.Client, n int) error { return db.Put(ctx, numbered(n), nil) })
		}},
		"reads from nearby": {start: func(p *placed) func() {
			return p.offer(func(ctx context.Context, db *kv.Client, _ int) error {
				_, _, err := db.From(rangekit.FromNearest).Get(ctx, numbered(rand.IntN(5000)))
				return err
			})
		}},
		"the policy ignores it": {policy: rangekit.Policy{IgnoreLoad: true}, start: anyKey},
		"it shifts every 3 s": {ranges: 8, start: func(p *placed) func() {
			return p.read(func() []byte { return fmt.Append(numbered(int(time.Now().Unix()/3%8)), rand.IntN(1000)) })
		}},
	} {
		t.Run(name, func(t *testing.T) {
			runPlaced(t, rangetest.Options{Nodes: 4}, func(t *testing.T, p *placed) {
				p.must(p.Client().SetPolicy(t.Context(), c.policy))
				if c.ranges > 0 {
					p.spreadRanges(c.ranges)
				}
				time.Sleep(20 * time.Second)
				before := p.operations.Load()
				defer c.start(p)()
				time.Sleep(40 * time.Second)
				if n, named := p.operations.Load()-before, p.status().Ranges[0].Indivisible; n > 0 || !strings.Contains(named, c.named) {
					t.Errorf("it caused %d operations, and is named as %q", n, named)
				}
			})
		})
	}
}
