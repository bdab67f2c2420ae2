package main

import "time"

const (
	keySpace      = 1_000_000 // That writes choose from.
	preloadedKeys = 32_000    // That reads choose from.
	warmUp        = 300 * time.Millisecond
	window        = 3 * time.Second
)

// gibibyte is more than a store's cache holds.
var gibibyte = shape{ranges: 8, keys: kib * kib, valueBytes: kib}

func servingWorkloads() []workload {
	steady := &tuning{rtt: 100}
	p99 := row{figure: "p99", title: "The same, p99", unit: millis, times: 1}
	small := func(ranges int) shape { return shape{ranges: ranges, keys: 200_000, valueBytes: 128} }
	return []workload{{
		name: "mixed-1", hosts: 3, tuning: steady, run: mixed(small(1), window),
		rows: []row{
			{figure: "rate", title: "Half reads and half writes of 128 B, 200,000 keys, 256 clients, 1 range", unit: perSecond, times: 2.5, expected: [2]float64{48e3, 48e3}},
			{figure: "p99", title: "The same, p99", unit: millis},
		},
	}, {
		name: "mixed-64", hosts: 3, tuning: steady, crawlsBelow: 8, run: mixed(small(64), window),
		rows: []row{
			{figure: "rate", title: "Half reads and half writes of 128 B, 200,000 keys, 256 clients, 64 ranges", unit: perSecond, times: 3, expected: [2]float64{13e3, 13e3}},
			{figure: "p99", title: "The same, p99", unit: millis},
		},
	}, {
		name: "mixed-large", hosts: 3, tuning: steady, slow: true, crawlsBelow: 8, run: mixed(gibibyte, 3*window),
		rows: []row{
			{figure: "rate", title: "Half reads and half writes of 1 GiB of 1 KiB values, 256 clients, 8 ranges", unit: perSecond, times: 2, expected: [2]float64{12.9e3, 12.9e3}},
			p99,
		},
	}, {
		name: "write-1", hosts: 3, tuning: steady, run: writes(1, 256, window),
		rows: []row{
			{figure: "rate", title: "Write 128 B to 1,000,000 keys, 256 clients, 1 range", unit: perSecond, times: 2, expected: [2]float64{45e3, 86e3}},
			p99,
		},
	}, {
		name: "write-64", hosts: 3, tuning: steady, run: writes(64, 256, window),
		rows: []row{
			{figure: "rate", title: "Write 128 B to 1,000,000 keys, 256 clients, 64 ranges", unit: perSecond, times: 3, expected: [2]float64{22e3, 30e3}},
			p99,
		},
	}, {
		name: "read-1", hosts: 3, tuning: steady, run: reads(1),
		rows: []row{
			{figure: "rate", title: "Linearizable read of 32,000 keys, 256 clients, 1 range", unit: perSecond, times: 2, expected: [2]float64{82e3, 87e3}},
		},
	}, {
		name: "read-64", hosts: 3, tuning: steady, run: reads(64),
		rows: []row{
			{figure: "rate", title: "Linearizable read of 32,000 keys, 256 clients, 64 ranges", unit: perSecond, times: 3, expected: [2]float64{40e3, 56e3}},
		},
	}, {
		name: "one-client", hosts: 3, tuning: steady, run: writes(1, 1, time.Second),
		rows: []row{
			{figure: "p50", title: "One client's write, p50", unit: millis, times: 1.3, expected: [2]float64{0.9, 1.1}},
		},
	}}
}

func writes(ranges, clients int, length time.Duration) func(*trial) error {
	return func(t *trial) error {
		if err := t.prepare(shape{ranges: ranges, keys: keySpace, valueBytes: 128}); err != nil {
			return err
		}
		return t.serve(load{clients: clients, do: t.write}, length)
	}
}

func reads(ranges int) func(*trial) error {
	return func(t *trial) error {
		if err := t.preload(shape{ranges: ranges, keys: t.scale(preloadedKeys, 2000), valueBytes: 128}); err != nil {
			return err
		}
		return t.serve(load{clients: 256, do: t.read}, window)
	}
}

func mixed(s shape, length time.Duration) func(*trial) error {
	return func(t *trial) error {
		if err := t.preloadLarge(s); err != nil {
			return err
		}
		return t.serve(t.peak(), length)
	}
}

// serve warms up, and then records a load's rate and latencies.
func (t *trial) serve(l load, length time.Duration) error {
	if _, err := t.under(l, t.pause(warmUp)); err != nil {
		return err
	}
	return t.measure(func() error {
		served, err := t.under(l, t.pause(length))
		t.figures["rate"] = served.perSecond
		t.figures["p50"], t.figures["p99"] = median(served.latencies), quantile(served.latencies, 0.99)
		return err
	})
}
