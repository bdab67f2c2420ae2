package bulk_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"iter"
	"math/rand/v2"
	"os"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/rangekit/rangekit"
	"github.com/rangekit/rangekit/kv"
	"github.com/rangekit/rangekit/rangedesc"
	"github.com/rangekit/rangekit/rangetest"
)

var quiet rangekit.BulkOptions

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func wantError(t *testing.T, err, class error, mention string) {
	t.Helper()
	if !errors.Is(err, class) || !strings.Contains(err.Error(), mention) {
		t.Errorf("got %v, want %v about %q", err, class, mention)
	}
}

func key(i int) []byte { return fmt.Appendf(nil, "k%05d", i) }

// numbered yields n pairs whose values do not compress. It reuses their memory.
func numbered(n, valueBytes int) iter.Seq2[rangekit.Pair, error] {
	return func(yield func(rangekit.Pair, error) bool) {
		random, value := rand.NewChaCha8([32]byte{}), make([]byte, valueBytes)
		for i := range n {
			_, _ = random.Read(value) // It never fails.
			if !yield(rangekit.Pair{Key: key(i), Value: value}, nil) {
				return
			}
		}
	}
}

// listed yields the pairs of text such as "a=1 b=2".
func listed(text string) iter.Seq2[rangekit.Pair, error] {
	return func(yield func(rangekit.Pair, error) bool) {
		for pair := range strings.FieldsSeq(text) {
			key, value, _ := strings.Cut(pair, "=")
			if !yield(rangekit.Pair{Key: []byte(key), Value: []byte(value)}, nil) {
				return
			}
		}
	}
}

func wantContents(t *testing.T, client *rangekit.Client, want iter.Seq2[rangekit.Pair, error]) {
	t.Helper()
	next, stop := iter.Pull2(want)
	defer stop()
	for got, err := range kv.New(client).Scan(t.Context(), rangedesc.Span{}, 0) {
		must(t, err)
		if pair, _, more := next(); !more || !bytes.Equal(got.Key, pair.Key) || !bytes.Equal(got.Value, pair.Value) {
			t.Fatalf("got %q=%.10q, want %q=%.10q", got.Key, got.Value, pair.Key, pair.Value)
		}
	}
	if pair, _, more := next(); more {
		t.Fatalf("%q is missing", pair.Key)
	}
}

func run(t *testing.T, nodes int, test func(t *testing.T, c *rangetest.Cluster)) {
	rangetest.Run(t, rangetest.Options{Machine: kv.Machine{}, Nodes: nodes, Manual: true}, test)
}

func TestImportSpreadsItsRangesWhileTheyAreEmpty(t *testing.T) {
	var mu sync.Mutex
	var largest int64
	events := rangekit.Events{Snapshot: func(e rangekit.SnapshotEvent) {
		mu.Lock()
		defer mu.Unlock()
		largest = max(largest, e.Bytes)
	}}
	rangetest.Run(t, rangetest.Options{Machine: kv.Machine{}, Nodes: 6, Manual: true, Events: events}, func(t *testing.T, c *rangetest.Cluster) {
		must(t, c.Client().SetPolicy(t.Context(), rangekit.Policy{MaxRangeBytes: 256 << 10}))
		var done int64
		must(t, c.Client().ImportPairs(t.Context(), numbered(1500, 1018), rangekit.BulkOptions{Progress: func(bytes int64) { done = bytes }}))
		wantContents(t, c.Client(), numbered(1500, 1018))
		ranges, err := c.Client().Ranges(t.Context(), rangedesc.Span{})
		must(t, err)
		replicas, total := map[rangedesc.StoreID]int{}, int64(0)
		for _, r := range ranges {
			total += r.Bytes
			for _, replica := range r.Desc.Replicas {
				replicas[replica.StoreID]++
			}
		}
		for _, s := range c.Stores() {
			if replicas[s] < 5 || replicas[s] > 7 {
				t.Errorf("the stores have %v", replicas)
			}
		}
		mu.Lock()
		defer mu.Unlock()
		if len(ranges) != 12 || done != 1500<<10 || total != done || largest > 0 {
			t.Errorf("%d ranges hold %d of %d bytes, and a snapshot had %d", len(ranges), total, done, largest)
		}
	})
}

func TestImportNeverReplacesAValueAndCanBeRunAgain(t *testing.T) {
	run(t, 3, func(t *testing.T, c *rangetest.Cluster) {
		client, db := c.Client(), kv.New(c.Client())
		must(t, client.Split(t.Context(), []byte("c")))
		must(t, db.Put(t.Context(), []byte("b"), []byte("2")))
		must(t, db.Put(t.Context(), []byte("e"), []byte("mine"))) // It is not yet flushed.
		const pairs = "=0 a=1 b=2 d= e=5 f=6"
		wantError(t, client.ImportPairs(t.Context(), listed(pairs), quiet), rangekit.ErrConflict, `"e"`)
		if values, err := db.GetMany(t.Context(), []byte("d"), []byte("e")); err != nil || values[0] != nil || string(values[1]) != "mine" {
			t.Fatalf("%q, %v", values, err)
		}
		must(t, db.Delete(t.Context(), []byte("e")))
		for range 2 {
			must(t, client.ImportPairs(t.Context(), listed(pairs), quiet))
			wantContents(t, client, listed(pairs))
		}
	})
}

func TestImportRefusesBadPairsByName(t *testing.T) {
	run(t, 1, func(t *testing.T, c *rangetest.Cluster) {
		load := func(pairs iter.Seq2[rangekit.Pair, error]) error {
			return c.Client().ImportPairs(t.Context(), pairs, quiet)
		}
		wantError(t, load(listed("a=1 c=2 b=3")), rangekit.ErrInvalidRequest, `"b" comes after "c"`)
		wantError(t, load(listed("a=1 a=1")), rangekit.ErrInvalidRequest, `"a" comes twice`)
		wantError(t, load(listed(strings.Repeat("k", rangekit.MaxKeyBytes+1))), rangekit.ErrTooLarge, "kkk")
		wantError(t, load(func(yield func(rangekit.Pair, error) bool) { yield(rangekit.Pair{}, os.ErrPermission) }), os.ErrPermission, "")
		must(t, load(listed("")))
		wantContents(t, c.Client(), listed(""))
	})
}

func TestImportCutsItsBlocksToRangesThatItHasNotHeardOf(t *testing.T) {
	run(t, 3, func(t *testing.T, c *rangetest.Cluster) {
		_, err := c.Client().Locate(t.Context(), nil)
		must(t, err)
		must(t, c.Node(2).Split(t.Context(), key(10), key(20), key(21)))
		must(t, c.Client().ImportPairs(t.Context(), numbered(30, 8), quiet))
		wantContents(t, c.Client(), numbered(30, 8))
	})
}

func TestArchiveRestoresIntoAClusterOfAnotherSize(t *testing.T) {
	var archive bytes.Buffer
	run(t, 1, func(t *testing.T, c *rangetest.Cluster) {
		must(t, c.Client().ImportPairs(t.Context(), listed("a=outside z=outside"), quiet))
		must(t, c.Client().ImportPairs(t.Context(), numbered(3000, 1000), quiet))
		must(t, c.Client().Split(t.Context(), key(7), key(8), []byte("ka"), []byte("kb")))
		must(t, c.Client().Export(t.Context(), rangedesc.Prefix([]byte("k")), &archive, quiet))
	})
	info, err := rangekit.VerifyArchive(bytes.NewReader(archive.Bytes()), quiet)
	if err != nil || info.Pairs != 3000 || info.Bytes != 3000*1006 || !strings.HasSuffix(info.MachineName, "kv.Machine") {
		t.Fatalf("%+v, %v", info, err)
	}
	run(t, 4, func(t *testing.T, c *rangetest.Cluster) {
		wantError(t, c.Client().Import(t.Context(), bytes.NewReader(archive.Bytes()[:archive.Len()-1]), quiet), rangekit.ErrBadArchive, "cut short")
		must(t, c.Node(4).Import(t.Context(), &archive, quiet))
		wantContents(t, c.Client(), numbered(3000, 1000))
	})
}

func TestArchiveOfAnotherMachineIsRefused(t *testing.T) {
	var archive bytes.Buffer
	rangetest.Run(t, rangetest.Options{Machine: kv.Machine{}, MachineName: "queue", MachineVersion: 2, Nodes: 1}, func(t *testing.T, c *rangetest.Cluster) {
		must(t, c.Client().Export(t.Context(), rangedesc.Span{}, &archive, quiet))
	})
	for mention, o := range map[string]rangetest.Options{
		`"queue"`:   {Machine: kv.Machine{}, MachineVersion: 2, Nodes: 1},
		"version 2": {Machine: kv.Machine{}, MachineName: "queue", MachineVersion: 1, Nodes: 1},
	} {
		rangetest.Run(t, o, func(t *testing.T, c *rangetest.Cluster) {
			wantError(t, c.Client().Import(t.Context(), bytes.NewReader(archive.Bytes()), quiet), rangekit.ErrWrongMachine, mention)
		})
	}
}

// Every later version must read this file. Never make it again.
func TestArchiveOfFormat1IsRead(t *testing.T) {
	archive, err := os.ReadFile("testdata/format1.rka")
	must(t, err)
	run(t, 1, func(t *testing.T, c *rangetest.Cluster) {
		must(t, c.Client().Import(t.Context(), bytes.NewReader(archive), quiet))
		wantContents(t, c.Client(), listed("=nameless apple=red empty= pear="+strings.Repeat("green", 100)+" \xff\xfe=last"))
	})
}

// The first and the last key of a large range are always written together, and must be exported so.
func TestExportReadsEachRangeAtOneMoment(t *testing.T) {
	t.Setenv("TMPDIR", t.TempDir())
	const pairs = 10 // Of a MiB each, so that some go to the temporary file.
	for name, disturb := range map[string]func(ctx context.Context, c *rangetest.Cluster) error{
		"its node dies":  func(_ context.Context, c *rangetest.Cluster) error { c.Crash(1); return nil },
		"its node stops": func(_ context.Context, c *rangetest.Cluster) error { c.Stop(1); return nil },
		"it moves away": func(ctx context.Context, c *rangetest.Cluster) error {
			return c.Client().Relocate(ctx, nil, rangedesc.Placement{Voters: []rangedesc.StoreID{2, 3}})
		},
	} {
		t.Run(name, func(t *testing.T) {
			var archive bytes.Buffer
			run(t, 3, func(t *testing.T, c *rangetest.Cluster) {
				ctx := t.Context()
				stamp := func(value string) {
					_, err := kv.New(c.Client()).Atomic(ctx, nil, kv.Change{Key: []byte("a"), Value: []byte(value)}, kv.Change{Key: []byte("z"), Value: []byte(value)})
					must(t, err)
				}
				must(t, c.Client().ImportPairs(ctx, numbered(pairs, 1<<20), quiet))
				stamp("before")
				disturbed, last := false, int64(0)
				must(t, c.Client().Export(ctx, rangedesc.Span{}, &archive, rangekit.BulkOptions{Progress: func(bytes int64) {
					if bytes <= last {
						t.Errorf("progress went from %d to %d", last, bytes)
					}
					last = bytes
					if !disturbed && bytes > (pairs-2)<<20 {
						disturbed = true
						stamp("after")
						must(t, disturb(ctx, c))
					}
				}}))
			})
			run(t, 1, func(t *testing.T, c *rangetest.Cluster) {
				must(t, c.Client().Import(t.Context(), &archive, quiet))
				db := kv.New(c.Client())
				ends, err := db.GetMany(t.Context(), []byte("a"), []byte("z"))
				must(t, err)
				if n, err := db.Count(t.Context(), rangedesc.Span{}); n != pairs+2 || !bytes.Equal(ends[0], ends[1]) {
					t.Errorf("it has %d keys, and %q: %v", n, ends, err)
				}
			})
			if left, err := os.ReadDir(os.TempDir()); len(left) > 0 || err != nil {
				t.Errorf("it left %v, %v", left, err)
			}
		})
	}
}

type slowWriter struct{ bytes.Buffer }

func (w *slowWriter) Write(p []byte) (int, error) {
	time.Sleep(time.Minute)
	return w.Buffer.Write(p)
}

func TestExportTilesItsSpanHoweverRangesChange(t *testing.T) {
	var archive slowWriter
	run(t, 3, func(t *testing.T, c *rangetest.Cluster) {
		ctx, client := t.Context(), c.Client()
		must(t, client.ImportPairs(ctx, numbered(400, 1000), quiet))
		must(t, client.Split(ctx, key(100), key(200), key(300)))
		changes := []func() error{
			func() error { return client.Merge(ctx, key(0)) }, // The next part starts inside a range.
			func() error { return client.Split(ctx, key(250)) },
			func() error { return client.Merge(ctx, key(250)) },
		}
		must(t, client.Export(ctx, rangedesc.Span{}, &archive, rangekit.BulkOptions{Progress: func(int64) {
			if len(changes) > 0 {
				must(t, changes[0]())
				changes = changes[1:]
			}
		}}))
	})
	run(t, 1, func(t *testing.T, c *rangetest.Cluster) {
		must(t, c.Client().Import(t.Context(), &archive, quiet))
		wantContents(t, c.Client(), numbered(400, 1000))
	})
}

func TestImportMovesOnlyTheRangesThatItMakes(t *testing.T) {
	rangetest.Run(t, rangetest.Options{Machine: kv.Machine{}, Manual: true, Nodes: 6}, func(t *testing.T, c *rangetest.Cluster) {
		ctx, client := t.Context(), c.Client()
		must(t, client.SetPolicy(ctx, rangekit.Policy{MaxRangeBytes: 256 << 10}))
		must(t, client.Split(ctx, bytes.Fields([]byte("b c d e f g z"))...))
		placed := func() (all []string) {
			ranges, err := client.Ranges(ctx, rangedesc.Span{Start: []byte("b"), End: []byte("z")})
			must(t, err)
			for _, r := range ranges {
				all = append(all, fmt.Sprint(r.Desc.Replicas))
			}
			return all
		}
		before := placed()
		pairs := func(yield func(rangekit.Pair, error) bool) {
			for i, more := 0, yield(rangekit.Pair{Key: []byte("a")}, nil); more && i < 200; i++ {
				more = yield(rangekit.Pair{Key: fmt.Appendf(nil, "z%03d", i), Value: make([]byte, 1024)}, nil)
			}
		}
		must(t, client.ImportPairs(ctx, pairs, rangekit.BulkOptions{}))
		if after := placed(); fmt.Sprint(after) != fmt.Sprint(before) {
			t.Errorf("ranges that got no pair have moved, from\n%v to\n%v", before, after)
		}
	})
}
