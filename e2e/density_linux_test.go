package e2e_test

import (
	"context"
	"flag"
	"fmt"
	"math/rand/v2"
	"os"
	"regexp"
	"slices"
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/rangekit/rangekit"
)

var (
	denseRanges = flag.Int("ranges", 0, "how many ranges TestDensity makes; without it, the test is skipped")
	denseRest   = flag.Duration("rest", 150*time.Second, "how long it leaves the nodes idle, for Go to give memory back")
)

// TestDensity gives each of three processes a replica of very many ranges. It logs their memory at
// rest, and how long writes are held when the one that leads all the ranges is killed.
func TestDensity(t *testing.T) {
	if *denseRanges == 0 {
		t.Skip("run it with make density")
	}
	nodes := startProcesses(t, 3)
	client := dial(t, rangekit.DialOptions{Addrs: nodes.addrs()})
	place(t, client, "", 1, 2, 3)
	keys := make([][]byte, *denseRanges)
	for i := range keys {
		keys[i] = fmt.Appendf(nil, "%08d", i)
	}
	check(t, client.Split(within(t, time.Hour), keys[1:]...))

	time.Sleep(*denseRest)
	for i, n := range nodes {
		t.Logf("n%d has %d MiB resident", i+1, n.residentMiB())
	}

	ctx, stop := context.WithTimeout(t.Context(), 30*time.Second)
	defer stop()
	longest := make([]time.Duration, 16)
	var writers sync.WaitGroup
	for w := range longest {
		writers.Go(func() {
			for pace := time.Tick(50 * time.Millisecond); ctx.Err() == nil; <-pace {
				r, began := request(string(keys[rand.IntN(len(keys))]), "+"), time.Now()
				r.ID = strconv.AppendUint(nil, rand.Uint64(), 36)
				if _, err := client.Write(within(t, time.Minute), r); err != nil {
					t.Error(err)
				}
				longest[w] = max(longest[w], time.Since(began))
			}
		})
	}
	time.Sleep(time.Second)
	nodes[0].kill()
	writers.Wait()
	t.Logf("with n1 killed, the longest write took %v", slices.Max(longest).Round(10*time.Millisecond))
}

func (p *process) residentMiB() int {
	status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", p.cmd.Process.Pid))
	check(p.t, err)
	kib, err := strconv.Atoi(string(regexp.MustCompile(`VmRSS:\s*(\d+)`).FindSubmatch(status)[1]))
	check(p.t, err)
	return kib >> 10
}
