//go:build unix

package rangetest_test

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"runtime"
	"syscall"
	"testing"
	"time"

	"github.com/rangekit/rangekit"
	"github.com/rangekit/rangekit/kv"
	"github.com/rangekit/rangekit/rangedesc"
	"github.com/rangekit/rangekit/rangetest"
)

var (
	scaleNodes  = flag.Int("nodes", 0, "how many nodes TestScale runs; without it, the test is skipped")
	scaleRanges = flag.Int("ranges", 0, "how many ranges it makes; without it, it only forms the cluster and lets it idle")
)

// cpu returns the process's CPU time, which virtual time does not count.
func cpu() time.Duration {
	var usage syscall.Rusage
	_ = syscall.Getrusage(syscall.RUSAGE_SELF, &usage) // It fails only for bad arguments.
	return time.Duration(usage.Utime.Nano() + usage.Stime.Nano())
}

// TestScale takes a large cluster in three zones through a scatter, a drain and the loss of a zone. It logs what each costs.
func TestScale(t *testing.T) {
	if *scaleNodes == 0 {
		t.Skip("run it with make scale")
	}
	o := rangetest.Options{Machine: kv.Machine{}, Nodes: *scaleNodes}
	for i := range o.Nodes {
		o.Localities = append(o.Localities, fmt.Sprint("zone=", i%3))
	}
	began := cpu()
	rangetest.Run(t, o, func(t *testing.T, c *rangetest.Cluster) {
		t.Logf("forming %d nodes: %v of CPU", o.Nodes, (cpu() - began).Round(time.Millisecond))
		p := &placed{guest: &guest{Cluster: c, t: t}}
		p.measure("coming to rest", func() { time.Sleep(15 * time.Second) })
		p.measureIdle()
		if *scaleRanges == 0 {
			c.SkipCheck()
			return
		}
		p.measure("a split and a scatter", func() { p.spreadRanges(*scaleRanges) })
		time.Sleep(time.Second)
		p.measure("a new client's reads", func() {
			asks, slower := p.readEach(rand.Perm(*scaleRanges))
			t.Logf("it asked %d times where keys are, and took %.2f times as long as a warm one", asks, slower)
		})
		p.measure("a drain", func() { p.must(c.Client().Drain(t.Context(), 4)) })
		p.measure("coming to rest", func() { time.Sleep(20 * time.Second) })
		p.measureIdle()
		p.loseZone()
	})
}

func (p *placed) measure(what string, work func()) {
	began, spent := time.Now(), cpu()
	work()
	p.t.Logf("%s: %v, and %v of CPU", what, time.Since(began).Round(time.Millisecond), (cpu() - spent).Round(time.Millisecond))
}

func (p *placed) measureIdle() {
	const seconds = 10
	runtime.GC()
	var memory runtime.MemStats
	runtime.ReadMemStats(&memory)
	spent := cpu()
	time.Sleep(seconds * time.Second)
	each := (cpu() - spent) / seconds / time.Duration(*scaleNodes)
	p.t.Logf("idle: %v of CPU a second for each node; %d goroutines and %d MiB in all",
		each.Round(time.Microsecond), runtime.NumGoroutine(), (memory.HeapAlloc+memory.StackInuse)>>20)
}

// loseZone destroys a third of the nodes, the first among them.
func (p *placed) loseZone() {
	ctx := p.t.Context()
	p.must(p.Client().SetPolicy(ctx, rangekit.Policy{DeadAfter: 10 * time.Second}))
	p.measure("writing to each range after the loss of a zone", func() {
		for id := 1; id <= *scaleNodes; id += 3 {
			p.Destroy(rangedesc.StoreID(id))
		}
		db := kv.New(p.Dial(""))
		for i := range *scaleRanges {
			p.must(db.Put(ctx, numbered(i), numbered(i)))
		}
	})
	p.measure("repairing them", func() { p.must(p.Client().WaitReplicated(ctx)) })
}
