package main

import (
	"fmt"

	"github.com/rangekit/rangekit/scatter"
)

// loadedMoveWorkloads move replicas while the cluster serves reads and writes of their keys.
func loadedMoveWorkloads() []workload {
	during := row{figure: "during", title: "The same, the requests' p99", unit: millis, times: 1.0 / 3, versus: reference{figure: "without"}}
	without := row{figure: "without", title: "The same, their p99 with no move", unit: millis}
	return []workload{{
		name: "loaded-move-large", hosts: 4, slow: true, tuning: largeMoves,
		run: moveLargeUnder(func(t *trial) (load, error) { return t.paced(500), nil }),
		rows: []row{
			{figure: "speed", title: "Move a 256 MiB range under 500 requests/s", unit: mibPerSecond, times: 2, expected: [2]float64{127, 127}},
			during, without,
		},
	}, {
		name: "loaded-move-half-peak", hosts: 4, slow: true, tuning: largeMoves, run: moveLargeUnder((*trial).halfOfPeak),
		rows: []row{
			{figure: "speed", title: "Move a 256 MiB range, each side under half of its own peak load", unit: mibPerSecond, times: 2},
			{figure: "offered", title: "The same, the load that each side ran under", unit: perSecond},
			during, without,
		},
	}, {
		name: "loaded-move-many", hosts: 4, tuning: manyMoves, run: moveManyUnderLoad,
		rows: []row{
			{figure: "rate", title: "Move 200 ranges, 16 at a time, under 500 requests/s", unit: movesPerSecond, times: 10, expected: [2]float64{53, 53}},
			{figure: "during", title: "The same, the requests' p99", unit: millis, times: 5},
		},
	}, {
		name: "loaded-scatter", hosts: 6, slow: true, run: scatterUnderLoad,
		rows: []row{
			{figure: "rate", title: "Scatter 1,000 ranges under 2,000 requests/s", unit: movesPerSecond, times: 0.5, versus: reference{"scatter", "rate"}},
			during, without,
		},
	}}
}

// halfOfPeak measures the peak, and returns the same load at half of that rate.
func (t *trial) halfOfPeak() (load, error) {
	defer awaitCalm()
	l := t.peak()
	served, err := t.warmUnder(l, t.pause(window))
	l.perSecond = max(1, int(served.perSecond/2))
	t.figures["offered"] = float64(l.perSecond)
	return l, err
}

// warmUnder is under, but the load has run for a moment when the work begins. The
// outcome leaves that moment out.
func (t *trial) warmUnder(l load, work func() error) (outcome, error) {
	if _, err := t.under(l, t.pause(warmUp)); err != nil {
		return outcome{}, err
	}
	return t.under(l, work)
}

// undisturbed records the p99 of a load by itself.
func (t *trial) undisturbed(l load) error {
	served, err := t.warmUnder(l, t.pause(window))
	t.figures["without"] = quantile(served.latencies, 0.99)
	return err
}

// disturbed measures work, and records the p99 of a load meanwhile.
func (t *trial) disturbed(l load, work func() error) error {
	return t.measure(func() error {
		served, err := t.warmUnder(l, work)
		t.figures["during"] = quantile(served.latencies, 0.99)
		return err
	})
}

// moveLargeUnder records the median speed of three moves, and the p99 of all the
// requests during them. Each move starts on a cluster that has finished with the last.
func moveLargeUnder(choose func(*trial) (load, error)) func(*trial) error {
	return func(t *trial) error {
		if err := t.preloadLarge(kibValues(256)); err != nil {
			return err
		}
		l, err := choose(t)
		if err != nil {
			return err
		}
		if err := t.undisturbed(l); err != nil {
			return err
		}
		return t.measure(func() error {
			var speeds, latencies []float64
			for i := range 3 {
				awaitCalm()
				served, err := t.warmUnder(l, func() error {
					took, err := timed(func() error { return t.move(0, follower) })
					speeds = append(speeds, t.data.mebibytes()/took.Seconds())
					return err
				})
				if err != nil {
					return fmt.Errorf("move %d: %w", i+1, err)
				}
				latencies = append(latencies, served.latencies...)
			}
			t.figures["speed"], t.figures["during"] = median(speeds), quantile(latencies, 0.99)
			return nil
		})
	}
}

func moveManyUnderLoad(t *trial) error {
	if err := t.preload(nearEmpty(t.scale(200, 32))); err != nil {
		return err
	}
	return t.disturbed(t.paced(500), t.moveEach)
}

func scatterUnderLoad(t *trial) error {
	if err := t.preload(nearEmpty(t.scale(1000, 20))); err != nil {
		return err
	}
	l := t.paced(2000)
	if err := t.undisturbed(l); err != nil {
		return err
	}
	return t.disturbed(l, func() error { return t.scatter(scatter.Options{}) })
}
