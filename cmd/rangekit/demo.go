package main

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"time"

	"github.com/cockroachdb/errors"
	"github.com/dustin/go-humanize"
	"github.com/spf13/cobra"

	"github.com/rangekit/rangekit"
	"github.com/rangekit/rangekit/kv"
	"github.com/rangekit/rangekit/rangedesc"
	"github.com/rangekit/rangekit/scatter"
)

const (
	demoNodes  = 5
	demoVoters = 3
	demoRanges = 64
)

func demoCommand(e env) *cobra.Command {
	var load string
	cmd := &cobra.Command{
		Use:   "demo",
		Short: "Split and scatter a temporary cluster while writers run",
		Long: `Start five nodes on loopback with temporary directories, load data, split it
into 64 ranges, and scatter them while writers run. Then read every key back.
Exits non-zero if a write is lost or fails, or if a range fails.`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) (err error) {
			if cmd.Flags().Changed("load") {
				if load, err = resolveDir(load); err != nil {
					return errors.Wrap(err, "--load needs a directory")
				}
			}
			return runDemo(cmd.Context(), e, load)
		},
	}
	cmd.Flags().StringVar(&load, "load", "", "load the files under `DIR`, with their paths as keys, in place of generated data")
	return cmd
}

// demo is one run. Its steps are methods that return what they did.
type demo struct {
	env
	dir    string // Holds every store.
	source string // The directory to load, if any.
	nodes  []*rangekit.Node
	ranges *rangekit.Client
	db     *kv.Client
	acked  ledger
	starts []string // A key at the start of each range.
}

func runDemo(ctx context.Context, e env, source string) (err error) {
	d := &demo{env: e, source: source}
	if d.dir, err = os.MkdirTemp("", "rangekit-demo-"); err != nil {
		return err
	}
	defer func() { err = join(err, d.cleanUp()) }()
	for _, step := range []struct {
		doing  string
		do     func(context.Context) (did string, err error)
		stores string // The heading under which to show the stores afterwards.
	}{
		{"starting the nodes", d.start, ""},
		{"loading", d.load, ""},
		{"splitting", d.split, "Before"},
		{"scattering", d.scatter, "After"},
		{"reading back", d.readBack, ""},
	} {
		began := time.Now()
		did, err := step.do(ctx)
		if err == nil {
			d.printf("%s (%v).\n", did, time.Since(began).Round(time.Millisecond))
			if step.stores != "" {
				err = d.showStores(ctx, step.stores)
			}
		}
		if ctx.Err() != nil {
			err = context.Cause(ctx) // In place of the many failures that it caused.
		}
		if err != nil {
			return errors.Wrapf(err, "%s", step.doing)
		}
	}
	return nil
}

func (d *demo) start(ctx context.Context) (string, error) {
	var join []string
	var stores []rangedesc.StoreID
	for i := range demoNodes {
		dir := filepath.Join(d.dir, strconv.Itoa(i+1))
		if i == 0 {
			if err := rangekit.Init(dir); err != nil {
				return "", err
			}
		}
		node, err := rangekit.Open(ctx, rangekit.Options{Dirs: []string{dir}, Join: join, Machine: d.machine, Manual: true, CacheBytes: 16 << 20})
		if err != nil {
			return "", err
		}
		d.nodes, join, stores = append(d.nodes, node), append(join, node.Addr()), append(stores, node.StoreIDs()...)
	}
	d.ranges = d.nodes[0].Client
	d.db = kv.New(d.ranges)
	err := d.ranges.Relocate(ctx, nil, rangedesc.Placement{Voters: stores[:demoVoters]})
	return fmt.Sprintf("Started %d nodes, with one range on %d of them", demoNodes, demoVoters), err
}

func (d *demo) cleanUp() error {
	var errs []error
	for _, node := range d.nodes {
		errs = append(errs, node.Close())
	}
	return join(append(errs, os.RemoveAll(d.dir))...)
}

// split gives each range an equal share of the keys, and at least one.
func (d *demo) split(ctx context.Context) (string, error) {
	keys := d.acked.keys()
	slices.Sort(keys)
	n := max(1, min(demoRanges, len(keys)))
	d.starts = []string{""}
	var at [][]byte
	for i := 1; i < n; i++ {
		key := keys[i*len(keys)/n]
		d.starts, at = append(d.starts, key), append(at, []byte(key))
	}
	did := "Split into " + count(n, "range")
	if n < demoRanges {
		did += fmt.Sprintf(", as there are too few keys for %d", demoRanges)
	}
	return did, d.ranges.Split(ctx, at...)
}

func (d *demo) scatter(ctx context.Context) (string, error) {
	before := len(d.acked.entries)
	stopWriters := d.startWriters(ctx)
	update, end := d.progress("scattering")
	report, err := d.ranges.Scatter(ctx, rangedesc.Span{}, scatter.Options{Progress: update})
	end()
	err = join(err, stopWriters())
	return fmt.Sprintf("Scattered %s while %d writers made %s, and none failed",
		count(len(report.Ranges), "range"), demoWriters, count(len(d.acked.entries)-before, "write")), err
}

// showStores counts from the descriptors, since a store's own figures include the
// replicas that it has yet to clear.
func (d *demo) showStores(ctx context.Context, heading string) error {
	stores, storesErr := d.ranges.Stores(ctx)
	ranges, err := d.ranges.Ranges(ctx, rangedesc.Span{})
	if err = join(storesErr, err); err != nil {
		return err
	}
	rows := []string{"  STORE\tADDRESS\tREPLICAS\tLEADERS\tDATA"}
	for _, s := range stores {
		var replicas, leaders int
		var size uint64
		for _, r := range ranges {
			if _, has := r.Desc.OnStore(s.ID); has {
				replicas, size = replicas+1, size+uint64(r.Bytes)
			}
			if r.Leader == s.ID {
				leaders++
			}
		}
		rows = append(rows, fmt.Sprintf("  %v\t%s\t%d\t%d\t%s", s.ID, s.Addr, replicas, leaders, humanize.IBytes(size)))
	}
	d.printf("\n%s:\n", heading)
	d.table(append(rows, ""))
	return nil
}
