package apply

import (
	"encoding/binary"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/rangekit/rangekit/internal/base"
	"github.com/rangekit/rangekit/internal/storage/keys"
	"github.com/rangekit/rangekit/internal/testing/disktest"
	"github.com/rangekit/rangekit/internal/wire"
	"github.com/rangekit/rangekit/rangedesc"
)

// Thousands of writes are sorted by radix, and their old values found by walking.
func TestLargeFlushesKeepTheLastWritesAndCountThem(t *testing.T) {
	for name, key := range map[string]func(n uint32) []byte{
		"numbers":         func(n uint32) []byte { return binary.BigEndian.AppendUint32(nil, n) },
		"text":            func(n uint32) []byte { return fmt.Append(nil, "user/", n) },
		"differing late":  func(n uint32) []byte { return fmt.Append(nil, n%3, "/a long middle/", n) },
		"trailing zeroes": func(n uint32) []byte { return append(fmt.Append(nil, n/4), make([]byte, n%4)...) },
	} {
		t.Run(name, func(t *testing.T) {
			b, random, want := newBench(t, disktest.New(t)), rand.New(rand.NewPCG(1, 0)), map[string]string{}
			b.apply = func(rw base.ReadWriter, _ []byte) ([]byte, error) {
				for range 6000 {
					k := key(random.Uint32N(8000))
					if stored := string(keys.AppendData(nil, k)); random.IntN(5) == 0 {
						delete(want, stored)
						disktest.Check(t, rw.Delete(k))
					} else {
						want[stored] = strings.Repeat("v", random.IntN(200))
						disktest.Check(t, rw.Set(k, []byte(want[stored])))
					}
				}
				return nil, nil
			}
			for range 3 {
				b.mustRun(commands(wire.Command{}), commands(wire.Command{}))
				if got := disktest.Dump(t, b.disk, keys.Data.All()); !maps.Equal(got, want) || !b.Applied.Stats.Admits(b.stats(rangedesc.Span{})) {
					t.Fatalf("got %d keys and %+v, want %d and %+v", len(got), b.Applied.Stats, len(want), b.stats(rangedesc.Span{}))
				}
			}
			if b.disk.Metrics().Ingest.Count == 0 {
				t.Error("nothing was ingested")
			}
		})
	}
}

func TestEstimateStaysWithinItsDoubt(t *testing.T) {
	for seed := range uint64(4) {
		b, random := newBench(t, disktest.New(t)), rand.New(rand.NewPCG(seed, 0))
		even := seed%2 == 0
		b.apply = func(rw base.ReadWriter, _ []byte) (_ []byte, err error) {
			for range 4000 {
				key, size := fmt.Append(nil, random.IntN(20_000)), 100
				if !even {
					size = 1 << random.IntN(8)
				}
				if random.IntN(4) == 0 {
					err = errors.Join(err, rw.Delete(key))
				} else {
					err = errors.Join(err, rw.Set(key, make([]byte, size)))
				}
			}
			return nil, err
		}
		for range 10 {
			b.mustRun(commands(wire.Command{}))
			if counted := b.stats(rangedesc.Span{}); !b.Applied.Stats.Admits(counted) {
				t.Fatalf("seed %d: it has %+v, but the disk holds %+v", seed, b.Applied.Stats, counted)
			}
		}
		got, counted := b.Applied.Stats, b.stats(rangedesc.Span{})
		if got.Doubt == 0 || got.Bytes < counted.Bytes/2 || got.Bytes > counted.Bytes*3/2 {
			t.Errorf("seed %d: %+v is no estimate of %+v", seed, got, counted)
		}
	}
}
