package e2e_test

import (
	"context"
	"fmt"
	"path/filepath"
	"sync"
	"testing"
	"time"

	"github.com/rangekit/rangekit"
	"github.com/rangekit/rangekit/kv"
	"github.com/rangekit/rangekit/rangedesc"
	"github.com/rangekit/rangekit/scatter"
)

// BenchmarkRecoveryFromStarvation has 30 nodes with 5,000 ranges share their process with
// goroutines that spin. It times how long after those stop every range has a leader again.
func BenchmarkRecoveryFromStarvation(b *testing.B) {
	const nodes, ranges, spinners, starveFor = 30, 5000, 400, 30 * time.Second
	must := func(err error) {
		if err != nil {
			b.Helper()
			b.Fatal(err)
		}
	}
	var client *rangekit.Client
	var join []string
	for i := range nodes {
		dir := filepath.Join(b.TempDir(), "store")
		if i == 0 {
			must(rangekit.Init(dir))
		}
		n, err := rangekit.Open(b.Context(), rangekit.Options{Dirs: []string{dir}, Join: join, Machine: kv.Machine{}, Manual: true, CacheBytes: 8 << 20})
		must(err)
		b.Cleanup(func() { must(n.Close()) })
		if i == 0 {
			client, join = n.Client, []string{n.Addr()}
		}
	}
	keys := make([][]byte, ranges-1)
	for i := range keys {
		keys[i] = fmt.Appendf(nil, "k%05d", i)
	}
	must(client.Relocate(b.Context(), nil, rangedesc.Placement{Voters: []rangedesc.StoreID{1, 2, 3}}))
	must(client.Split(b.Context(), keys...))
	_, err := client.Scatter(b.Context(), rangedesc.Span{}, scatter.Options{})
	must(err)

	for b.Loop() {
		b.StopTimer()
		starving, stop := context.WithTimeout(b.Context(), starveFor)
		var spinning sync.WaitGroup
		for range spinners {
			spinning.Go(func() {
				for starving.Err() == nil {
					continue
				}
			})
		}
		spinning.Wait()
		stop()
		b.StartTimer()
		worst := 0
		for lost := leaderless(b, client, ranges); lost > 0; lost = leaderless(b, client, ranges) {
			worst = max(worst, lost)
			time.Sleep(250 * time.Millisecond) // Polling takes CPU too.
		}
		b.ReportMetric(float64(worst), "leaderless")
	}
}

func leaderless(b *testing.B, client *rangekit.Client, ranges int) int {
	status, _ := client.Status(b.Context(), rangedesc.Span{}) // After an error, all count as lost.
	for _, r := range status.Ranges {
		if !r.Unavailable {
			ranges--
		}
	}
	return ranges
}
