package recovery_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/rangekit/rangekit"
	"github.com/rangekit/rangekit/kv"
	"github.com/rangekit/rangekit/rangedesc"
	"github.com/rangekit/rangekit/recovery"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func fails(t *testing.T, err error, want string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), want) {
		t.Fatalf("got %v, want an error with %q", err, want)
	}
}

// start opens a node on each directory, each joining the first.
func start(t *testing.T, dirs ...string) (nodes []*rangekit.Node) {
	t.Helper()
	var join []string
	for _, dir := range dirs {
		n, err := rangekit.Open(t.Context(), rangekit.Options{Dirs: []string{dir}, Join: join, Machine: kv.Machine{}, Manual: true})
		must(t, err)
		t.Cleanup(func() { _ = n.Close() })
		nodes, join = append(nodes, n), append(join, n.Addr())
	}
	return nodes
}

// stricken returns five stopped stores, of which the first three are to be lost.
// Each range has one key, named for what will become of it.
func stricken(t *testing.T) (dirs []string) {
	for i := range 5 {
		dirs = append(dirs, filepath.Join(t.TempDir(), fmt.Sprint("s", i+1)))
	}
	must(t, rangekit.Init(dirs[0]))
	ctx, nodes := t.Context(), start(t, dirs...)
	client := nodes[0].Client
	must(t, client.Split(ctx, []byte("b"), []byte("c"), []byte("d")))
	for key, voters := range map[string][]rangedesc.StoreID{
		"a-gone": {1, 2, 3}, "b-minority": {1, 2, 5}, "c-quorum": {4, 5, 1}, "d-gone": {2},
	} {
		must(t, kv.New(client).Put(ctx, []byte(key), []byte(key)))
		must(t, client.Relocate(ctx, []byte(key), rangedesc.Placement{Voters: voters}))
	}
	_, err := client.CheckConsistency(ctx, rangedesc.Span{}) // So that every replica has caught up.
	must(t, err)
	for _, n := range nodes {
		must(t, n.Close())
	}
	return dirs
}

// plan inspects dirs, and passes the inventories through JSON on the way.
func plan(t *testing.T, dirs ...string) (*recovery.Plan, error) {
	t.Helper()
	survivors := make([]recovery.Inventory, len(dirs))
	for i, dir := range dirs {
		inv, err := recovery.Inspect(t.Context(), dir)
		must(t, err)
		text, err := json.Marshal(inv)
		must(t, errors.Join(err, json.Unmarshal(text, &survivors[i])))
	}
	return recovery.NewPlan(survivors)
}

func contents(t *testing.T, dir string) (all string) {
	must(t, filepath.WalkDir(dir, func(path string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() {
			return err
		}
		data, err := os.ReadFile(path)
		all += path + string(data)
		return err
	}))
	return all
}

func TestRecovery(t *testing.T) {
	t.Parallel()
	ctx, dirs := t.Context(), stricken(t)
	before := contents(t, dirs[3])
	first, err := plan(t, dirs[3], dirs[4])
	must(t, err)
	const want = `Surviving stores: [s4 s5]
Stores given up for good: [s1 s2 s3]
Ranges that keep their quorum and are left alone: 1

r1 [min, "b") restarts on s4: NO COPY SURVIVES: all its data is lost
r2 ["b", "c") restarts on s5: writes that had not reached this replica are lost
r9000 ["d", max) restarts on s4: NO COPY SURVIVES: all its data is lost
`
	if first.String() != want {
		t.Fatalf("the plan is:\n%v", first)
	} else if contents(t, dirs[3]) != before {
		t.Fatal("planning changed a store")
	}

	// The first run gets as far as one store.
	must(t, first.Apply(ctx, dirs[3]))
	second, err := plan(t, dirs[4], dirs[3])
	must(t, err)
	if second.String() != want {
		t.Fatalf("the second plan is:\n%v", second)
	}
	must(t, errors.Join(second.Apply(ctx, dirs[3]), second.Apply(ctx, dirs[4])))
	if third, err := plan(t, dirs[3], dirs[4]); err != nil || len(third.Ranges()) > 0 {
		t.Fatalf("after the recovery the plan is: %v, %v", third, err)
	}

	nodes := start(t, dirs[3], dirs[4], t.TempDir())
	if id := nodes[2].StoreIDs()[0]; id != 6 {
		t.Errorf("a new store is %v, which has been used", id)
	}
	client := kv.New(nodes[0].Client)
	must(t, client.Put(ctx, []byte("e-new"), nil))
	var keys []string
	for pair, err := range client.Scan(ctx, rangedesc.Span{}, 0) {
		must(t, err)
		keys = append(keys, string(pair.Key))
	}
	if want := []string{"b-minority", "c-quorum", "e-new"}; !slices.Equal(keys, want) {
		t.Errorf("the keys are %q, want %q", keys, want)
	}

	_, err = rangekit.Open(ctx, rangekit.Options{Dirs: dirs[:1], Join: []string{nodes[0].Addr()}, Machine: kv.Machine{}})
	fails(t, err, "s1 was given up for lost in a recovery")
}

func TestBadInput(t *testing.T) {
	t.Parallel()
	ctx, dirs, foreign := t.Context(), stricken(t), t.TempDir()
	must(t, rangekit.Init(foreign))
	_, err := plan(t)
	fails(t, err, "at least one surviving store")
	_, err = plan(t, dirs[3], dirs[3])
	fails(t, err, "s4 is listed twice")
	_, err = plan(t, dirs[3], foreign)
	fails(t, err, "another cluster")
	_, err = recovery.NewPlan([]recovery.Inventory{{}})
	fails(t, err, "damaged")
	_, err = recovery.Inspect(ctx, filepath.Join(foreign, "missing"))
	fails(t, err, "not a rangekit store")

	p, err := plan(t, dirs[3], dirs[4])
	must(t, err)
	fails(t, p.Apply(ctx, dirs[0]), "not among the plan's survivors")
	running := start(t, dirs[3])[0]
	_, err = recovery.Inspect(ctx, dirs[3])
	fails(t, err, "locked")
	must(t, running.Close())
	fails(t, p.Apply(ctx, dirs[3]), "s4 has run since it was inspected")
}

func Example() {
	ctx := context.Background()
	dir, _ := os.MkdirTemp("", "rangekit")
	defer func() { _ = os.RemoveAll(dir) }()
	_ = rangekit.Init(dir) // Stands for a store that survived.

	inventory, err := recovery.Inspect(ctx, dir)
	if err != nil {
		panic(err)
	}
	plan, err := recovery.NewPlan([]recovery.Inventory{inventory})
	if err != nil {
		panic(err)
	}
	fmt.Print(plan)
	if err := plan.Apply(ctx, dir); err != nil {
		panic(err)
	}
	// Output: No store is missing and every range has its quorum, so there is nothing to recover.
}

func TestRetiredStoreIsNoSurvivor(t *testing.T) {
	dirs := []string{t.TempDir(), t.TempDir()}
	must(t, rangekit.Init(dirs[0]))
	nodes := start(t, dirs...)
	must(t, nodes[0].Retire(t.Context(), 2))
	var survivors []recovery.Inventory
	for i, dir := range dirs {
		must(t, nodes[i].Close())
		inv, err := recovery.Inspect(t.Context(), dir)
		must(t, err)
		survivors = append(survivors, inv)
	}
	_, err := recovery.NewPlan(survivors)
	fails(t, err, "s2 is retired, so leave it out")
}
