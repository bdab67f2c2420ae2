package main

import (
	"cmp"
	"flag"
	"slices"
	"strings"
	"testing"
)

func TestVerifyFindsEachKindOfDamage(t *testing.T) {
	d := newDataset(shape{ranges: 1, keys: 10, valueBytes: 16})
	pair := func(i int) [2][]byte { return [2][]byte{keyOf(i), d.value(nil, i)} }
	d.versions[2], d.versions[5] = 1, 1
	stale := pair(5)
	d.versions[5]++
	for _, c := range []struct {
		pairs [][2][]byte
		want  string
	}{
		{[][2][]byte{pair(2), pair(5)}, ""},
		{[][2][]byte{pair(2), stale}, "last value"},
		{[][2][]byte{pair(2)}, "missing"},
		{[][2][]byte{pair(5)}, "in place of"},
		{[][2][]byte{pair(2), pair(5), pair(7)}, "after the last"},
	} {
		err := d.verify(func(visit func(key, value []byte) error) error {
			for _, p := range c.pairs {
				if err := visit(p[0], p[1]); err != nil {
					return err
				}
			}
			return nil
		})
		if (err == nil) != (c.want == "") || err != nil && !strings.Contains(err.Error(), c.want) {
			t.Errorf("got %v, want %q", err, c.want)
		}
	}
}

func TestTableComparesTheBestMedians(t *testing.T) {
	w, _ := workloadNamed("write-1")
	runs := func(p99 float64, rates ...float64) (all []figures) {
		for _, rate := range rates {
			all = append(all, figures{"rate": rate, "p99": p99})
		}
		return all
	}
	got := results{
		{w.name, ours, 2}: runs(8, 90e3, 200e3, 80e3),
		{w.name, ours, 8}: runs(1, 85e3, 85e3, 85e3),
		{w.name, peer, 2}: runs(9, 41e3),
		{w.name, peer, 8}: runs(4, 42e3, 40e3, 39e3),
	}
	for i, want := range [][]string{
		{"90,000/s (2)", "40,000/s (8)", "2.25x", "2x", "met", "45,000–86,000/s: **not reached**"},
		{"8 ms (2)", "4 ms (8)", "0.5x", "1x", "**missed**", absent},
	} {
		if cells := got.cells(w, w.rows[i])[1:]; !slices.Equal(cells, want) {
			t.Errorf("got %q, want %q", cells, want)
		}
	}
}

func TestNothingIsMetWithoutFigures(t *testing.T) {
	text := plan{workloads: workloads()}.report(results{})
	if strings.Contains(text, "| met |") || strings.Contains(text, "reached") {
		t.Error(text)
	}
}

func TestBadFlagsAreNamed(t *testing.T) {
	for args, want := range map[string]string{
		"-side raft":                      "-side",
		"-procs 2,x":                      "-procs",
		"-rounds 0":                       "-rounds",
		"-run (":                          "-run",
		"-run wide/idle -side Dragonboat": "no workload",
		"-run write-1 -cpuprofile prof":   "one run",
		"write-1":                         "unexpected argument",
	} {
		if _, err := parse(flag.NewFlagSet("", flag.ContinueOnError), strings.Fields(args)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %q", args, err, want)
		}
	}
}

func TestEachReferenceNamesARow(t *testing.T) {
	for _, w := range workloads() {
		for _, r := range w.rows {
			other, _ := workloadNamed(cmp.Or(r.versus.workload, w.name))
			if r.versus.figure != "" && !slices.ContainsFunc(other.rows, func(o row) bool { return o.figure == r.versus.figure }) {
				t.Errorf("%s refers to %v", w.name, r.versus)
			}
		}
	}
}

func TestOnlyOverlappingWritesLeaveAChoice(t *testing.T) {
	k := &sharedKey{oldest: 1, newest: 1}
	expect := func(when string, wantOldest, wantNewest uint32) {
		t.Helper()
		if oldest, newest := k.bounds(); oldest != wantOldest || newest != wantNewest {
			t.Errorf("%s: got %d to %d, want %d to %d", when, oldest, newest, wantOldest, wantNewest)
		}
	}
	slow, overlapped := k.begin()
	expect("with a write on its way", 1, 2)
	k.end(k.begin())
	k.end(slow, overlapped)
	expect("after two that overlapped", 2, 3)
	k.end(k.begin())
	expect("after one alone", 4, 4)
}
