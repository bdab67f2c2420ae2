package main

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"iter"
	"os"
	"slices"
	"strings"

	"github.com/rangekit/rangekit"
)

// featureWorkloads time what rangekit has and Dragonboat lacks.
func featureWorkloads() []workload {
	return inGroup("features", slices.Concat(bothWays(bulkWorkloads()), bothWays(callWorkloads()), loadedBulkWorkloads()))
}

func bulkWorkloads() []workload {
	compressible := kibValues(256)
	compressible.compressible = true
	all := []workload{{
		name: "put-16B", hosts: 3, run: putInOrder,
		rows: []row{{figure: "rate", title: "Put 16 B pairs, the best of 256 and 1,024 clients", unit: perSecond}},
	}}
	for name, s := range map[string]shape{"16B": smallPairs, "1KiB": kibValues(256), "1KiB-compressible": compressible} {
		all = append(all, workload{
			name: "bulk-" + name, hosts: 4, run: importAndExport(s),
			rows: []row{
				{figure: "pairs", title: fmt.Sprintf("ImportPairs of %s pairs of %s", number(float64(s.keys)), name), unit: perSecond},
				{figure: "import", title: "The same", unit: mibPerSecond},
				{figure: "export", title: "Export them to a file", unit: mibPerSecond, times: 0.5, versus: reference{figure: "move"}},
				{figure: "move", title: "Move them", unit: mibPerSecond},
				{figure: "again", title: "Import the archive over them", unit: mibPerSecond},
				{figure: "heap", title: "Peak extra Go heap of the export, nodes included", unit: mebibytes},
			},
		})
	}
	slices.SortFunc(all, func(a, b workload) int { return strings.Compare(a.name, b.name) })
	return all
}

// putInOrder gives Put the keys that suit it best.
func putInOrder(t *trial) error {
	s := smallPairs
	s.keys = t.scale(1_000_000, 2000)
	if err := t.prepare(s); err != nil {
		return err
	}
	return t.measure(func() error {
		for _, clients := range []int{256, 1024} {
			took, err := timed(func() error { return each(s.keys, clients, t.write) })
			if err != nil {
				return err
			}
			t.figures["rate"] = max(t.figures["rate"], float64(s.keys)/took.Seconds())
		}
		return nil
	})
}

// pairs yields the first version of each key from one on, and notes that it has been written.
func (d *dataset) pairs(from int) iter.Seq2[rangekit.Pair, error] {
	return func(yield func(rangekit.Pair, error) bool) {
		var pair rangekit.Pair
		for i := from; i < d.keys; i++ {
			d.versions[i] = 1
			pair.Key, pair.Value = binary.BigEndian.AppendUint64(pair.Key[:0], uint64(i)), d.value(pair.Value, i)
			if !yield(pair, nil) {
				return
			}
		}
	}
}

func (t *trial) leaderClient() *rangekit.Client {
	return t.rangekit.client(t.rangekit.leaderOf(keyOf(0)))
}

func (t *trial) importFrom(first int) error {
	return t.leaderClient().ImportPairs(background, t.data.pairs(first), rangekit.BulkOptions{})
}

// speedOf records the median MiB/s of some runs of work on all the data.
func (t *trial) speedOf(figure string, runs int, work func() error) error {
	var speeds []float64
	for range runs {
		awaitCalm()
		took, err := timed(work)
		if err != nil {
			return fmt.Errorf("%s: %w", figure, err)
		}
		speeds = append(speeds, t.data.mebibytes()/took.Seconds())
	}
	t.figures[figure] = median(speeds)
	return nil
}

func importAndExport(s shape) func(*trial) error {
	return func(t *trial) error {
		s.keys = t.scale(s.keys, s.keys/64)
		if err := errors.Join(t.rangekit.allowHugeRanges(), t.prepare(s)); err != nil {
			return err
		}
		archive, err := os.Create("archive")
		if err != nil {
			return err
		}
		fromStart := func(use func() error) func() error {
			return func() error {
				_, err := archive.Seek(0, io.SeekStart)
				return errors.Join(err, use())
			}
		}
		export := fromStart(func() error { return t.leaderClient().Export(background, everything, archive, rangekit.BulkOptions{}) })
		err = t.measure(func() error {
			err := errors.Join(
				t.speedOf("import", 1, func() error { return t.importFrom(0) }),
				t.speedOf("export", 3, export),
				t.speedOf("again", 1, fromStart(func() error { return t.leaderClient().Import(background, archive, rangekit.BulkOptions{}) })),
			)
			t.figures["pairs"] = t.figures["import"] / t.data.mebibytes() * float64(s.keys)
			return err
		})
		heap, heapErr := extraHeap(heldHeapBytes, export)
		t.figures["heap"] = heap / mib
		return errors.Join(err, heapErr, archive.Close(), t.speedOf("move", 3, func() error { return t.move(0, follower) }))
	}
}

func loadedBulkWorkloads() []workload {
	rows := func(title string) []row {
		return []row{
			{figure: "speed", title: title + " 256 MiB under 500 requests/s", unit: mibPerSecond},
			{figure: "during", title: "The same, the requests' p99", unit: millis, times: 1.0 / 3, versus: reference{figure: "without"}},
			{figure: "without", title: "The same, their p99 without it", unit: millis},
		}
	}
	export := func(t *trial) error {
		return t.leaderClient().Export(background, everything, io.Discard, rangekit.BulkOptions{})
	}
	return []workload{
		{name: "loaded-import", hosts: 3, run: bulkUnderLoad(false, func(t *trial) error { return t.importFrom(servedKeys) }), rows: rows("Import")},
		{name: "loaded-export", hosts: 3, run: bulkUnderLoad(true, export), rows: rows("Export")},
	}
}

// servedKeys is how many of the first keys get requests, while the others are imported or exported.
const servedKeys = 1024

func bulkUnderLoad(preloaded bool, work func(*trial) error) func(*trial) error {
	return func(t *trial) error {
		s := kibValues(t.scale(256, 4))
		if err := errors.Join(t.rangekit.allowHugeRanges(), t.prepare(s), t.writeFirst(servedKeys), t.leaderClient().Split(background, keyOf(servedKeys))); err != nil {
			return err
		}
		if preloaded {
			if err := t.importFrom(servedKeys); err != nil {
				return err
			}
		}
		awaitCalm()
		l := t.paced(500)
		l.pick = func(c *client) int { return c.pick(servedKeys) }
		if err := t.undisturbed(l); err != nil {
			return err
		}
		return t.disturbed(l, func() error {
			took, err := timed(func() error { return work(t) })
			t.figures["speed"] = t.data.mebibytes() / took.Seconds()
			return err
		})
	}
}
