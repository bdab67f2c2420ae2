package kv_test

import (
	"bytes"
	"errors"
	"math/rand/v2"
	"strconv"
	"sync"
	"testing"

	"github.com/rangekit/rangekit"
	"github.com/rangekit/rangekit/kv"
	"github.com/rangekit/rangekit/rangedesc"
)

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// start opens n nodes that each have a voter of the one range, and returns the last.
func start(t testing.TB, n int, m rangekit.StateMachine) (node *rangekit.Node) {
	t.Helper()
	var join []string
	var voters []rangedesc.StoreID
	for i := range n {
		dir := t.TempDir()
		if i == 0 {
			must(t, rangekit.Init(dir))
		}
		opened, err := rangekit.Open(t.Context(), rangekit.Options{Dirs: []string{dir}, Join: join, Machine: m, Manual: true})
		must(t, err)
		t.Cleanup(func() { must(t, opened.Close()) })
		node, join, voters = opened, append(join, opened.Addr()), append(voters, opened.StoreIDs()...)
	}
	must(t, node.Relocate(t.Context(), nil, rangedesc.Placement{Voters: voters}))
	return node
}

// onClusters runs test on a node that leads, and on a follower among three.
func onClusters(t *testing.T, test func(*testing.T, *rangekit.Node, *kv.Client)) {
	for _, n := range []int{1, 3} {
		t.Run("nodes="+strconv.Itoa(n), func(t *testing.T) {
			node := start(t, n, kv.Machine{})
			test(t, node, kv.New(node.Client))
		})
	}
}

// expect checks key's value, where nil is absent.
func expect(t *testing.T, db *kv.Client, key, want []byte) {
	t.Helper()
	got, found, err := db.Get(t.Context(), key)
	if err != nil || found != (want != nil) || found != (got != nil) || !bytes.Equal(got, want) {
		t.Fatalf("Get(%.20q) = %.20q, %v, %v; want %.20q, %v", key, got, found, err, want, want != nil)
	}
}

func TestPutGetDelete(t *testing.T) {
	onClusters(t, func(t *testing.T, _ *rangekit.Node, db *kv.Client) {
		for _, key := range [][]byte{nil, {0}, []byte("a"), {0xff, 0xff}, bytes.Repeat([]byte("k"), rangekit.MaxKeyBytes)} {
			expect(t, db, key, nil)
			for _, value := range []string{"v", "", "\x00", "\xf7", "\xf7\xf7v"} {
				must(t, db.Put(t.Context(), key, []byte(value)))
				expect(t, db, key, []byte(value))
			}
			must(t, db.Put(t.Context(), key, nil))
			expect(t, db, key, []byte{})
			for range 2 {
				must(t, db.Delete(t.Context(), key))
				expect(t, db, key, nil)
			}
		}
	})
}

func TestCompareAndSwap(t *testing.T) {
	onClusters(t, func(t *testing.T, _ *rangekit.Node, db *kv.Client) {
		key, values := []byte("k"), [][]byte{nil, {}, []byte("a"), []byte("b")}
		for i, have := range values {
			for j, old := range values {
				for _, next := range values[:3] {
					if have == nil {
						must(t, db.Delete(t.Context(), key))
					} else {
						must(t, db.Put(t.Context(), key, have))
					}
					swapped, err := db.CompareAndSwap(t.Context(), key, old, next)
					if err != nil || swapped != (i == j) {
						t.Fatalf("on %#v, swapping %#v for %#v gave %v, %v", have, old, next, swapped, err)
					} else if !swapped {
						next = have
					}
					expect(t, db, key, next)
				}
			}
		}
	})
}

func TestSwapsCountExactlyWhileLeadersMove(t *testing.T) {
	node := start(t, 3, kv.Machine{})
	db, key := kv.New(node.Client), []byte("counter")
	must(t, db.Put(t.Context(), key, []byte{}))
	const writers, each = 4, 15
	var wg sync.WaitGroup
	for range writers {
		wg.Go(func() {
			for done := 0; done < each; {
				old, _, getErr := db.Get(t.Context(), key)
				swapped, err := db.CompareAndSwap(t.Context(), key, old, append(old, 'x'))
				if err = errors.Join(getErr, err); err != nil {
					t.Error(err)
					return
				} else if swapped {
					done++
				}
			}
		})
	}
	for i := range 6 {
		if err := node.TransferLeader(t.Context(), key, rangedesc.StoreID(1+i%3)); err != nil {
			t.Error(err)
		}
	}
	wg.Wait()
	expect(t, db, key, bytes.Repeat([]byte("x"), writers*each))
}

func TestLargeValues(t *testing.T) {
	both := make([]byte, 32<<20)
	_, _ = rand.NewChaCha8([32]byte{}).Read(both)
	key, old, next := []byte("k"), both[:16<<20], both[16<<20:]
	onClusters(t, func(t *testing.T, _ *rangekit.Node, db *kv.Client) {
		must(t, db.Put(t.Context(), key, old))
		if swapped, err := db.CompareAndSwap(t.Context(), key, old, next); !swapped || err != nil {
			t.Fatalf("CompareAndSwap = %v, %v", swapped, err)
		}
		expect(t, db, key, next)
	})
}

func TestLimits(t *testing.T) {
	db := kv.New(start(t, 1, kv.Machine{}).Client)
	key, value := make([]byte, rangekit.MaxKeyBytes+1), make([]byte, kv.MaxValueBytes+1)
	_, longSwap := db.CompareAndSwap(t.Context(), nil, nil, value)
	_, longPair := db.CompareAndSwap(t.Context(), nil, value[1:], value[1:])
	for name, err := range map[string]error{
		"key": db.Put(t.Context(), key, nil), "value": db.Put(t.Context(), nil, value), "swap": longSwap, "pair": longPair,
	} {
		if !errors.Is(err, rangekit.ErrTooLarge) {
			t.Errorf("a long %s gave %v", name, err)
		}
	}
	expect(t, db, nil, nil)

	must(t, db.Put(t.Context(), key[1:], value[1:]))
	for pair, err := range db.Scan(t.Context(), rangedesc.Span{}, 0) {
		if must(t, err); len(pair.Key) == rangekit.MaxKeyBytes && len(pair.Value) == kv.MaxValueBytes {
			return
		}
	}
	t.Error("a scan missed the largest pair")
}

func BenchmarkPut(b *testing.B) {
	db, key, value := kv.New(start(b, 1, kv.Machine{}).Client), []byte("key"), make([]byte, 256)
	b.ReportAllocs()
	for b.Loop() {
		must(b, db.Put(b.Context(), key, value))
	}
}

func BenchmarkGet(b *testing.B) {
	db, key := kv.New(start(b, 1, kv.Machine{}).Client), []byte("key")
	must(b, db.Put(b.Context(), key, make([]byte, 256)))
	b.ReportAllocs()
	for b.Loop() {
		_, _, err := db.Get(b.Context(), key)
		must(b, err)
	}
}
