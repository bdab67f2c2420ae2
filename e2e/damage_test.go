package e2e_test

import (
	"bytes"
	"crypto/sha256"
	"io/fs"
	"maps"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/cockroachdb/pebble/v2/vfs/errorfs"

	"github.com/rangekit/rangekit"
	"github.com/rangekit/rangekit/internal/node"
	"github.com/rangekit/rangekit/rangedesc"
)

// haltsOf has o's node report its halts on the returned channel.
func haltsOf(o *rangekit.Options) <-chan rangekit.HaltEvent {
	halts := make(chan rangekit.HaltEvent, 100)
	o.Events.Halt = func(e rangekit.HaltEvent) { halts <- e }
	return halts
}

// contents returns every file under dir.
func contents(t *testing.T, dir string) map[string]string {
	t.Helper()
	all := map[string]string{}
	check(t, filepath.WalkDir(dir, func(path string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() {
			return err
		}
		data, err := os.ReadFile(path)
		all[path] = string(data)
		return err
	}))
	return all
}

// flipAt flips a bit wherever a table in dir has text.
func flipAt(t *testing.T, dir, text string) {
	t.Helper()
	tables, err := filepath.Glob(filepath.Join(dir, "*.sst"))
	check(t, err)
	flipped := false
	for _, path := range tables {
		data, err := os.ReadFile(path)
		check(t, err)
		if at := bytes.Index(data, []byte(text)); at >= 0 {
			data[at] ^= 1
			check(t, os.WriteFile(path, data, 0o600))
			flipped = true
		}
	}
	if !flipped {
		t.Fatalf("no table has %q", text)
	}
}

// noise returns 2,000 bytes that depend on key and do not compress, so that flipAt can find
// the text beside them.
func noise(key string) string {
	data := make([]byte, 2000)
	_, _ = rand.NewChaCha8(sha256.Sum256([]byte(key))).Read(data) // It never fails.
	return string(data)
}

// Each start of a node flushes its writes into new tables, so some starts make a compaction.
func TestCompactionThatMeetsAFlippedBitCostsOneReplica(t *testing.T) {
	t.Parallel()
	c := startCluster(t, 1, 1, 1)
	client, keys := c.nodes[0].Client, numbered(300)
	check(t, client.Split(t.Context(), keys[100], keys[200]))
	forAll(t, keys, func(key string) error { return errOf(client.Write(t.Context(), request(key, "=<"+key+">"+noise(key)))) })
	for _, key := range [][]byte{keys[0], keys[100], keys[200]} {
		place(t, client, string(key), 1, 2, 3)
	}
	damaged := rangeAt(t, client, "k00150").Desc.RangeID
	halts := haltsOf(&c.options[2])
	restart := func(meanwhile func()) {
		c.stop(2)
		meanwhile()
		c.restart(2, 0)
	}
	restart(func() {})
	restart(func() { flipAt(t, c.options[2].Dirs[0], "<k00150>") })

	for range 10 {
		for _, key := range []string{"a", "z"} { // So that each new table overlaps the damaged one.
			check(t, client.TransferLeader(t.Context(), []byte(key), 3))
			put(t, client, key, "1")
			wantValue(t, client, key, "1")
		}
		restart(func() {})
	}
	awaitHalt(t, halts, damaged)
	// The store must remember the damage, or it would take the range back on top of it.
	restart(func() {
		for len(halts) > 0 {
			awaitHalt(t, halts, damaged)
		}
	})
	awaitHalt(t, halts, damaged)

	place(t, client, "k00150", 1, 2)
	ctx, again := within(t, 20*time.Second), time.Tick(50*time.Millisecond)
	for err := errNoCredit; err != nil; <-again { // It is declined until the damage has gone.
		if ctx.Err() != nil {
			t.Fatalf("the store never took the range back: %v", err)
		}
		err = client.Relocate(ctx, []byte("k00150"), rangedesc.Placement{Voters: stores{3, 1, 2}})
	}
	wantValue(t, client, "k00150", "<k00150>"+noise("k00150"))
	awaitStores(t, client, health, "n1/s1 n2/s2 n3/s3")
	if len(halts) > 0 {
		t.Errorf("its new replica halted: %v", (<-halts).Err)
	}
}

func awaitHalt(t *testing.T, halts <-chan rangekit.HaltEvent, want rangedesc.RangeID) rangekit.HaltEvent {
	t.Helper()
	select {
	case e := <-halts:
		if e.Range != want {
			t.Errorf("got a halt of %v, want %v: %v", e.Range, want, e.Err)
		}
		return e
	case <-within(t, 20*time.Second).Done():
		t.Fatal("nothing halted")
		return rangekit.HaltEvent{}
	}
}

func TestNodeStartsWithoutADirectoryThatDoesNotOpen(t *testing.T) {
	t.Parallel()
	for cause, spoil := range map[string]func(dir string) error{
		"journal is damaged":       func(dir string) error { return os.Truncate(filepath.Join(dir, "journal", "1.log"), 0) },
		"missing journal/3.log":    func(dir string) error { return os.Remove(filepath.Join(dir, "journal", "3.log")) },
		"RANGEKIT file is damaged": func(dir string) error { return os.Truncate(filepath.Join(dir, "RANGEKIT"), 3) },
	} {
		t.Run(cause, func(t *testing.T) {
			t.Parallel()
			c := startCluster(t, 1, 2)
			place(t, c.nodes[0].Client, "", 2)
			put(t, c.nodes[0].Client, "a", "1")
			place(t, c.nodes[0].Client, "", 1)
			place(t, c.nodes[0].Client, "", 3)
			c.stop(1)
			dir := c.options[1].Dirs[0]
			check(t, spoil(dir))
			before := contents(t, dir)

			// With no sound store, it must not take an empty directory for a new node.
			alone := options(t, 1, c.nodes[0].Addr())
			alone.Dirs = append(alone.Dirs, dir)
			wantError(t, tryOpen(t, alone), nil, cause, dir)

			halts := haltsOf(&c.options[1])
			c.restart(1, 0)
			if e := awaitHalt(t, halts, 0); e.Store != 2 {
				t.Errorf("the halt names %v", e.Store)
			}
			if ids := c.nodes[1].StoreIDs(); !slices.Equal(ids, stores{2, 3}) {
				t.Errorf("its stores are %v", ids)
			}
			wantValue(t, c.nodes[0].Client, "a", "1")
			awaitStores(t, c.nodes[0].Client, func(s rangekit.StoreInfo) string {
				return health(s) + map[bool]string{true: ":explained"}[strings.Contains(s.Failure, cause)]
			}, "n1/s1 n2/s2:down:explained n2/s3")
			if !maps.Equal(contents(t, dir), before) {
				t.Error("the directory was changed")
			}
		})
	}
}

func TestMistakeWithOneOfSeveralDirectoriesIsFatal(t *testing.T) {
	t.Parallel()
	c, other := startCluster(t, 2), startCluster(t, 1)
	c.stop(0)
	with := func(dir string) rangekit.Options {
		return rangekit.Options{Dirs: append(slices.Clone(c.options[0].Dirs), dir), Machine: testMachine{}}
	}
	theirs := other.options[0].Dirs[0]
	wantError(t, tryOpen(t, with(theirs)), nil, "locked")
	wantError(t, tryOpen(t, with(filepath.Join(theirs, "RANGEKIT"))), nil, "not a directory")
	other.stop(0)
	check(t, os.Remove(filepath.Join(theirs, "journal", "3.log")))
	wantError(t, tryOpen(t, with(theirs)), nil, "another cluster")
	check(t, os.WriteFile(filepath.Join(theirs, "RANGEKIT"), []byte("rangekit store format 99\n"), 0o600))
	wantError(t, tryOpen(t, with(theirs)), nil, "newer format")
}

func TestNodeStartsWithoutADiskThatTakesNoWrites(t *testing.T) {
	t.Parallel()
	c := startCluster(t, 2)
	put(t, c.nodes[0].Client, "a", "1")
	c.stop(0)
	o := c.options[0]
	o.Listen = ""
	halts := haltsOf(&o)
	// The journal is the last thing that a start writes to, once the other store has loaded.
	files := errorfs.Wrap(vfs.Default, errorfs.InjectorFunc(func(op errorfs.Op) error {
		if op.Kind.ReadOrWrite() == errorfs.OpIsWrite && op.Kind != errorfs.OpFileClose && strings.HasPrefix(op.Path, filepath.Join(o.Dirs[1], "journal")) {
			return errorfs.ErrInjected
		}
		return nil
	}))
	n, err := rangekit.Open(node.WithEnv(t.Context(), node.Env{FS: files}), o)
	check(t, err)
	defer func() { check(t, n.Close()) }()
	wantError(t, awaitHalt(t, halts, 0).Err, errorfs.ErrInjected, o.Dirs[1])
	wantValue(t, n.Client, "a", "1")
	awaitStores(t, n.Client, health, "n1/s1 n1/s2:down")
}
