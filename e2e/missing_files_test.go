package e2e_test

import (
	"archive/zip"
	"errors"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"testing/fstest"

	"github.com/rangekit/rangekit"
	"github.com/rangekit/rangekit/kv"
	"github.com/rangekit/rangekit/rangedesc"
	"github.com/rangekit/rangekit/recovery"
)

// readTree copies a directory into memory. It leaves out a file that goes meanwhile,
// as one that a running store no longer needs may.
func readTree(t *testing.T, from fs.FS) fstest.MapFS {
	t.Helper()
	tree := fstest.MapFS{}
	check(t, fs.WalkDir(from, ".", func(name string, entry fs.DirEntry, err error) error {
		if err != nil || name == "." {
			return err
		}
		if entry.IsDir() {
			tree[name] = &fstest.MapFile{Mode: fs.ModeDir}
			return nil
		}
		data, err := fs.ReadFile(from, name)
		if errors.Is(err, fs.ErrNotExist) {
			return nil
		}
		tree[name] = &fstest.MapFile{Data: data}
		return err
	}))
	return tree
}

// storedPairs is what the fixtures of the released formats hold.
func storedPairs() map[string]string {
	return map[string]string{"\x00\xff": "", "apple": "red", "pear": "green", "tally": "|"}
}

// sampleStores returns stores that hold storedPairs, some in tables and some in logs.
func sampleStores(t *testing.T) map[string]fstest.MapFS {
	t.Helper()
	trees, dir := map[string]fstest.MapFS{}, t.TempDir()
	check(t, rangekit.Init(dir))
	for key, value := range storedPairs() {
		n := openStoredNode(t, dir)
		check(t, kv.New(n.Client).Put(t.Context(), []byte(key), []byte(value)))
		trees["running"] = readTree(t, os.DirFS(dir))
		check(t, n.Close())
	}
	trees["closed"] = readTree(t, os.DirFS(dir))
	// It has no use in a store that opens, but a store that is refused keeps it.
	trees["running"]["staging/snapshot.sst"] = &fstest.MapFile{Data: []byte("half")}

	fixtures, err := filepath.Glob("testdata/store-v*.zip")
	if err != nil || len(fixtures) < 2 {
		t.Fatalf("found the fixtures %v: %v", fixtures, err)
	}
	for _, fixture := range fixtures {
		archive, err := zip.OpenReader(fixture)
		check(t, err)
		trees[filepath.Base(fixture)] = readTree(t, archive)
		check(t, archive.Close())
	}
	return trees
}

func wantStoredPairs(t *testing.T, n *rangekit.Node) {
	t.Helper()
	got := map[string]string{}
	for pair, err := range kv.New(n.Client).Scan(t.Context(), rangedesc.Span{}, 0) {
		check(t, err)
		got[string(pair.Key)] = string(pair.Value)
	}
	if !maps.Equal(got, storedPairs()) {
		t.Errorf("the store holds %q, want %q", got, storedPairs())
	}
	check(t, n.Close())
}

// mayBeLost reports whether a store might do without a file. Any manifest or log but
// the newest may be obsolete, and so may a table in a store that was running.
func mayBeLost(tree fstest.MapFS, name string, running bool) bool {
	kind := "*" + filepath.Ext(name)
	if strings.HasPrefix(name, "MANIFEST-") {
		kind = "MANIFEST-*"
	}
	peers, _ := fs.Glob(tree, kind) // The pattern is sound.
	switch {
	case strings.HasPrefix(name, "journal"):
		return false
	case strings.HasPrefix(name, "staging"):
		return true
	case kind == "MANIFEST-*", kind == "*.log", kind == "*.sst" && running:
		return name != peers[len(peers)-1]
	default:
		return name == "LOCK" || name == "LOGS" || strings.HasPrefix(name, "OPTIONS-")
	}
}

func TestStoreWithAFileMissingIsLeftAloneOrOpensWhole(t *testing.T) {
	t.Parallel()
	for kind, tree := range sampleStores(t) {
		for _, name := range slices.Sorted(maps.Keys(tree)) {
			t.Run(kind+"/"+name, func(t *testing.T) {
				dir, aside := t.TempDir(), filepath.Join(t.TempDir(), "aside")
				check(t, os.CopyFS(dir, tree))
				inventory, err := recovery.Inspect(t.Context(), dir)
				check(t, err)
				plan, err := recovery.NewPlan([]recovery.Inventory{inventory})
				check(t, err)
				check(t, os.Rename(filepath.Join(dir, name), aside))
				before := readTree(t, os.DirFS(dir))

				n, err := rangekit.Open(t.Context(), rangekit.Options{Dirs: []string{dir}, Machine: marker{}, MachineName: markerName, Manual: true})
				if err == nil {
					if !mayBeLost(tree, name, kind == "running") {
						t.Error("the loss went unnoticed")
					}
					wantStoredPairs(t, n)
					return
				}

				// Only the start of a marker's name can be known.
				named := name
				if parts := strings.Split(name, "."); parts[0] == "marker" {
					named = "marker." + parts[1] + ".*"
				}
				for _, err := range []error{err, rangekit.Init(dir), errOf(recovery.Inspect(t.Context(), dir)), plan.Apply(t.Context(), dir)} {
					wantError(t, err, nil, dir, "is missing "+named, "put it back", "never take it from an older copy", "empty the directory", "drain")
				}
				after := readTree(t, os.DirFS(dir))
				if !maps.EqualFunc(before, after, func(a, b *fstest.MapFile) bool { return slices.Equal(a.Data, b.Data) }) {
					t.Errorf("the files changed: they were %q, and are %q", slices.Sorted(maps.Keys(before)), slices.Sorted(maps.Keys(after)))
				}
				check(t, os.Rename(aside, filepath.Join(dir, name)))
				wantStoredPairs(t, openStoredNode(t, dir))
			})
		}
	}
}
