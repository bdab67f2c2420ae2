package export_test

import (
	"context"
	"errors"
	"io"
	"testing"
	"time"

	"github.com/rangekit/rangekit"
	"github.com/rangekit/rangekit/kv"
	"github.com/rangekit/rangekit/rangedesc"
	"github.com/rangekit/rangekit/rangetest"
)

// A view that is left open keeps its store from closing.
func TestViewsOfExportsThatHaveGoneAreClosed(t *testing.T) {
	rangetest.Run(t, rangetest.Options{Machine: kv.Machine{}, Nodes: 1}, func(t *testing.T, c *rangetest.Cluster) {
		for _, key := range []string{"a", "b", "c"} {
			if err := kv.New(c.Client()).Put(t.Context(), []byte(key), make([]byte, 600<<10)); err != nil {
				t.Fatal(err)
			}
		}
		// They are more than a node keeps at once, so the last must wait for the first to expire.
		began := time.Now()
		for range 70 {
			ctx, cancel := context.WithCancel(t.Context())
			err := c.Client().Export(ctx, rangedesc.Span{}, io.Discard, rangekit.BulkOptions{Progress: func(int64) { cancel() }})
			cancel()
			if !errors.Is(err, context.Canceled) {
				t.Fatal(err)
			}
		}
		waited, stopping := time.Since(began), time.Now()
		c.Stop(1)
		if waited < 10*time.Second || time.Since(stopping) > time.Second {
			t.Errorf("the exports took %v, and closing %v", waited, time.Since(stopping))
		}
	})
}
