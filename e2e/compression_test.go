package e2e_test

import (
	"fmt"
	"go/build"
	"io/fs"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"golang.org/x/sync/errgroup"

	"github.com/rangekit/rangekit"
	"github.com/rangekit/rangekit/kv"
	"github.com/rangekit/rangekit/rangedesc"
)

// Real connections reuse the memory of frames, which those in memory do not.
func TestMoveBetweenLocalitiesKeepsEveryValue(t *testing.T) {
	t.Parallel()
	c := startCluster(t, 1)
	o := options(t, 1, c.nodes[0].Addr())
	o.Locality = "region=far"
	c.add(o)
	client, keys := c.nodes[0].Client, numbered(200)
	value := func(key string) string {
		if key < string(keys[150]) {
			return strings.Repeat(key, 3000)
		}
		return strings.Repeat(key, 10) + noise(key)
	}
	forAll(t, keys, func(key string) error { return errOf(client.Write(t.Context(), request(key, "="+value(key)))) })
	check(t, client.Split(t.Context(), keys[10])) // The first range fits in one frame.
	place(t, client, string(keys[0]), 2)
	place(t, client, string(keys[10]), 2)
	for _, key := range keys {
		wantValue(t, client, string(key), value(string(key)))
	}
}

// BenchmarkMoveByKindOfValue moves a range between two nodes, and reports the size of the
// recipient's tables as a share of the values'.
func BenchmarkMoveByKindOfValue(b *testing.B) {
	for _, kind := range []struct {
		name   string
		values func(*testing.B) [][]byte
	}{{"random", randomValues}, {"source", goSource}} {
		b.Run(kind.name, func(b *testing.B) {
			client, dirs := startPair(b)
			size := load(b, kv.New(client), kind.values(b))
			b.SetBytes(size)
			at := 0
			move := func() {
				at = 1 - at
				must(b, client.Relocate(b.Context(), nil, rangedesc.Placement{Voters: []rangedesc.StoreID{rangedesc.StoreID(at + 1)}}))
			}
			move()
			share := float64(fileBytes(b, dirs[at], "*.sst")) / float64(size)
			for b.Loop() {
				move()
			}
			b.ReportMetric(share, "disk/value")
		})
	}
}

func must(b *testing.B, err error) {
	b.Helper()
	if err != nil {
		b.Fatal(err)
	}
}

func startPair(b *testing.B) (client *rangekit.Client, dirs []string) {
	dirs = []string{filepath.Join(b.TempDir(), "first"), filepath.Join(b.TempDir(), "second")}
	must(b, rangekit.Init(dirs[0]))
	var join []string
	for _, dir := range dirs {
		n, err := rangekit.Open(b.Context(), rangekit.Options{Dirs: []string{dir}, Join: join, Machine: kv.Machine{}, Manual: true})
		must(b, err)
		b.Cleanup(func() { must(b, n.Close()) })
		client = n.Client
		join = []string{n.Addr()}
	}
	return client, dirs
}

func load(b *testing.B, client *kv.Client, values [][]byte) (size int64) {
	var writers errgroup.Group
	writers.SetLimit(256)
	for i, value := range values {
		size += int64(len(value))
		writers.Go(func() error { return client.Put(b.Context(), fmt.Appendf(nil, "k%08d", i), value) })
	}
	must(b, writers.Wait())
	return size
}

func randomValues(*testing.B) (values [][]byte) {
	random := rand.NewChaCha8([32]byte{})
	for range 256 << 10 {
		value := make([]byte, 1<<10)
		_, _ = random.Read(value) // It never fails.
		values = append(values, value)
	}
	return values
}

// goSource returns each file of Go's source tree.
func goSource(b *testing.B) (values [][]byte) {
	tree := os.DirFS(filepath.Join(build.Default.GOROOT, "src"))
	must(b, fs.WalkDir(tree, ".", func(path string, entry fs.DirEntry, err error) error {
		if err != nil || !entry.Type().IsRegular() {
			return err
		}
		value, err := fs.ReadFile(tree, path)
		values = append(values, value)
		return err
	}))
	return values
}

// fileBytes returns the size of the files in dir itself that match pattern.
func fileBytes(b *testing.B, dir, pattern string) (size int64) {
	paths, err := filepath.Glob(filepath.Join(dir, pattern))
	must(b, err)
	for _, path := range paths {
		if info, err := os.Stat(path); err == nil { // A compaction may have removed it.
			size += info.Size()
		}
	}
	return size
}
