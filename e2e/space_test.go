package e2e_test

import (
	"fmt"
	"math/rand/v2"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/rangekit/rangekit/kv"
)

// BenchmarkSpaceAfterDeletes times how long a store of 1 GiB takes to fall to a tenth of that,
// beside its journal, once every key is deleted.
func BenchmarkSpaceAfterDeletes(b *testing.B) {
	const total, valueBytes = 1 << 30, 4 << 10
	client, dirs := startPair(b)
	values := kv.New(client)
	eachKey := func(do func(key []byte) error) {
		var writers errgroup.Group
		writers.SetLimit(256)
		for _, i := range rand.Perm(total / valueBytes) {
			writers.Go(func() error { return do(fmt.Appendf(nil, "k%08d", i)) })
		}
		must(b, writers.Wait())
	}
	for b.Loop() {
		b.StopTimer()
		eachKey(func(key []byte) error {
			value := make([]byte, valueBytes)
			_, _ = rand.NewChaCha8([32]byte(fmt.Appendf(nil, "%32s", key))).Read(value) // It never fails.
			return values.Put(b.Context(), key, value)
		})
		eachKey(func(key []byte) error { return values.Delete(b.Context(), key) })
		b.StartTimer()
		for began := time.Now(); fileBytes(b, dirs[0], "*") > total/10; time.Sleep(time.Second) {
			if time.Since(began) > 2*time.Minute {
				b.Fatalf("the store still takes %d MiB", fileBytes(b, dirs[0], "*")>>20)
			}
		}
	}
	b.ReportMetric(float64(fileBytes(b, dirs[0], "*"))/(1<<20), "MiB-left")
}
