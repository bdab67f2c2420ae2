package main

import (
	"bytes"
	"slices"
)

// side is a library under test.
type side string

const (
	ours side = "rangekit"
	peer side = "dragonboat"
	etcd side = "etcd" // The peer for work with a process for each node.
)

// title is a side's name in the report.
func (s side) title() string {
	if s == peer {
		return "Dragonboat"
	}
	return string(s)
}

// voters is how many replicas each range has.
const voters = 3

// cluster is one side's hosts, which are in this process unless the workload has
// processes. A call for a key is made on the host that leads the key's range.
type cluster interface {
	// Create makes a range for each start, on the first three hosts. It is called once.
	Create(starts [][]byte) error
	// Settle readies the cluster for a measurement.
	Settle() error
	// Sleep returns once idle ranges have stopped their heartbeats.
	Sleep() error
	// Put returns once the write is durable on a quorum, and applied.
	Put(key, value []byte) error
	// Get is linearizable.
	Get(key []byte) ([]byte, error)
	// Move takes one replica of key's range to the host that has been longest without
	// one. It returns once the range has three voters again, and no other member.
	Move(key []byte, which role) error
	// Scan checks that each range's replicas agree, and visits every pair in order.
	Scan(visit func(key, value []byte) error) error
	Close() error
}

// role picks the replica that a move takes away.
type role int

const (
	follower role = iota
	leader
)

// workload is a piece of work, written once for both sides.
type workload struct {
	// name may start with a group and a slash. A group runs only if -run names it.
	name  string
	hosts int
	// tuning is Dragonboat's best for this work. Without it, Dragonboat does not run.
	tuning *tuning
	// dialled sends rangekit's calls through a client that is outside the nodes.
	dialled bool
	// processes gives each host a process of its own, and sets rangekit against etcd.
	processes bool
	// slow work takes one round.
	slow bool
	// noisy work takes every round at every GOMAXPROCS, as one run cannot tell which is best.
	noisy bool
	// crawlsBelow is a GOMAXPROCS below which Dragonboat takes far longer over it, for no
	// better a figure. Only -thorough tries those.
	crawlsBelow int
	// procs, if not zero, is the only GOMAXPROCS that it runs at, whatever -procs says.
	procs int
	run   func(*trial) error
	// rows are what it reports. The first decides which GOMAXPROCS is a side's best.
	rows []row
}

// rival is the side that rangekit is set against, or empty if it runs alone.
func (w workload) rival() side {
	switch {
	case w.processes:
		return etcd
	case w.tuning != nil:
		return peer
	default:
		return ""
	}
}

func (w workload) runsOn(s side) bool { return s == ours || s == w.rival() }

// row is a figure that a workload records, and what is expected of it.
type row struct {
	figure string
	title  string
	unit   unit
	// times is how many times better rangekit should be than its rival, or than its
	// own figure named by versus. Zero is no target.
	times  float64
	versus reference
	// limit, if not zero, is a target in the figure's own unit.
	limit float64
	// expected is the lowest and highest that the rival gives on two cores when it is
	// set up well. If it does worse, the comparison is not fair.
	expected [2]float64
}

// reference names a figure. An empty workload is the row's own.
type reference struct{ workload, figure string }

func workloads() []workload {
	return slices.Concat(loadedMoveWorkloads(), moveWorkloads(), servingWorkloads(), rangeWorkloads(),
		floodWorkloads(), diskWorkloads(), goroutineWorkloads(), longWorkloads(), etcdWorkloads(), wideWorkloads(), featureWorkloads())
}

// longWorkloads take minutes. rangekit runs them alone.
func longWorkloads() []workload {
	return inGroup("long", slices.Concat(splitWorkloads(), repairWorkloads(), deletionWorkloads()))
}

// inGroup names workloads as a group's. They take one round, unless they are noisy.
func inGroup(group string, all []workload) []workload {
	for i := range all {
		all[i].name, all[i].slow = group+"/"+all[i].name, !all[i].noisy
	}
	return all
}

func workloadNamed(name string) (workload, bool) {
	for _, w := range workloads() {
		if w.name == name {
			return w, true
		}
	}
	return workload{}, false
}

// rangeOf returns the index of the range that holds key.
func rangeOf(starts [][]byte, key []byte) int {
	i, found := slices.BinarySearchFunc(starts, key, bytes.Compare)
	if !found {
		i--
	}
	return i
}
