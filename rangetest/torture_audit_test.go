package rangetest_test

import (
	"context"
	"math/bits"
	"slices"
	"sync"
	"time"

	"github.com/rangekit/rangekit"
	"github.com/rangekit/rangekit/rangedesc"
	"github.com/rangekit/rangekit/rangetest"
	"github.com/rangekit/rangekit/replica"
)

const (
	// progressBound is what docs/guarantees.md gives a sound, connected quorum to serve in.
	progressBound = 15 * time.Second
	// probeTimeout is for a request to a range that by then should serve. It may be the one
	// that finds a leader's machine stuck.
	probeTimeout = 10 * time.Second
	// A leader that hears no quorum steps down within leaderLapse, and another is elected within election.
	leaderLapse, election = 2 * time.Second, 3 * time.Second
)

// ills is what the faults that are in force have done, as the torture itself knows it. It is
// for the goroutine that makes the faults, and for the audit once that has ended.
type ills struct {
	unsound map[rangedesc.StoreID]bool
	cut     map[[2]rangedesc.StoreID]bool // Between the first stores of two nodes.
	weather rangetest.Weather
}

// node returns the first store of a store's node.
func (x *torture) node(s rangedesc.StoreID) rangedesc.StoreID { return x.c.Node(s).StoreIDs()[0] }

func (x *torture) noteUnsound(s rangedesc.StoreID) {
	for _, sibling := range x.c.Node(s).StoreIDs() {
		x.ills.unsound[sibling] = true
	}
}

func (x *torture) cut(from, to rangedesc.StoreID) {
	x.ills.cut[[2]rangedesc.StoreID{x.node(from), x.node(to)}] = true
	x.c.Cut(from, to)
}

func (x *torture) partition(stores ...rangedesc.StoreID) {
	inside := func(s rangedesc.StoreID) bool {
		return slices.ContainsFunc(stores, func(o rangedesc.StoreID) bool { return x.node(o) == x.node(s) })
	}
	for _, a := range stores {
		for _, b := range slices.DeleteFunc(x.c.Stores(), inside) {
			x.cut(a, b)
			x.cut(b, a)
		}
	}
}

// audit holds the last faults steady, and checks the promises of progress. A range with a sound,
// connected quorum must serve, and Status must say so. One that does not serve must show in Status.
func (x *torture) audit() {
	x.ills.weather.Drop = 0 // No link that loses messages is sound.
	x.c.SetWeather(x.ills.weather)
	x.note("audit")
	began := time.Now()
	var owed, served [tortureKeys]bool
	for i := range owed {
		owed[i] = true
	}
	look := func() {
		for i := range owed {
			owed[i] = owed[i] && x.hasSoundQuorum([]byte(tortureKey(i)))
		}
	}
	for ; time.Since(began) < progressBound; time.Sleep(time.Second) {
		look()
	}
	before := x.verdicts()
	var probes sync.WaitGroup
	for i := range served {
		probes.Go(func() { served[i] = x.probe(tortureKey(i)) })
	}
	probes.Wait()
	after := x.verdicts()
	look()
	for i, key := range before {
		switch {
		case owed[i] && !served[i]:
			x.t.Errorf("%s has a sound, connected quorum and does not serve: %+v", tortureKey(i), key.status)
		case owed[i] && key.out && !key.struck:
			x.t.Errorf("Status invents an outage of %s: %v, stuck %v, behind %v", tortureKey(i), key.status, key.status.Stuck, key.status.Behind)
		case !served[i] && !key.shows() && !after[i].shows() && !x.clientCutOff:
			x.t.Errorf("Status hides an outage of %s: %+v", tortureKey(i), key.status)
		}
	}
}

// probe reports whether a key can be written and read.
func (x *torture) probe(key string) bool {
	write := access{key: key, token: x.token()}
	_, err := x.access(x.c.Client(), write, []byte(write.token), probeTimeout)
	if err == nil {
		_, err = x.access(x.c.Client(), access{key: key}, nil, probeTimeout)
	}
	if err != nil {
		x.note("probe %s: %v", key, err)
	}
	return err == nil
}

// verdict is what Status says of a key.
type verdict struct {
	out    bool
	status rangekit.RangeStatus
	// struck says that a fault had only just met the range. A bad disk strikes when it is next read, a stalled
	// machine when it is next called, and starvation with the next message. On a leader that is a true outage, until another takes over.
	struck bool
}

// shows is also true of a range that waits for its side of a merge to end.
func (o verdict) shows() bool { return o.out || o.status.Merging }

func (x *torture) verdicts() (all [tortureKeys]verdict) {
	status, err := x.c.Client().Status(context.Background(), rangedesc.Span{})
	if err != nil {
		x.note("status: %v", err)
	}
	for i := range all {
		all[i].out = true
		for _, r := range status.Ranges {
			if r.Desc.Span.Contains([]byte(tortureKey(i))) {
				all[i] = verdict{out: r.Unavailable, status: r, struck: x.justStruck(r.Desc.RangeID) || x.ledByStalled(r)}
			}
		}
	}
	return all
}

func (x *torture) noteHalt(e rangekit.HaltEvent) { x.noteStrike(e.Range, election) }

// noteStrike says that a fault which lay in wait has met a range, or with zero a whole store.
func (x *torture) noteStrike(id rangedesc.RangeID, outage time.Duration) {
	x.mu.Lock()
	defer x.mu.Unlock()
	x.excused[id] = time.Now().Add(outage)
}

type rangeSecond struct {
	id     rangedesc.RangeID
	second int64
}

// noteOperation fails the run if the cluster's own work goes round in circles. Nothing else would
// show that, since each operation succeeds.
func (x *torture) noteOperation(e rangekit.OperationEvent) {
	const mostInASecond = 40
	if e.Reason == "caller" || e.Reason == "scatter" {
		return
	}
	at := rangeSecond{e.Before.RangeID, time.Now().Unix()}
	x.mu.Lock()
	x.unasked[at]++
	count := x.unasked[at]
	x.mu.Unlock()
	if count == mostInASecond {
		x.note("%v has had %d operations in a second that nobody asked for: %+v", at.id, count, e)
		x.t.Errorf("%v goes round in circles: %+v", at.id, e)
	}
}

func (x *torture) ledByStalled(r rangekit.RangeStatus) bool {
	_, stuck := r.Stuck[r.Leader]
	return stuck && x.ills.unsound[r.Leader]
}

func (x *torture) justStruck(id rangedesc.RangeID) bool {
	x.mu.Lock()
	defer x.mu.Unlock()
	return time.Now().Before(x.excused[id]) || time.Now().Before(x.excused[0])
}

// hasSoundQuorum reports whether some of key's replicas are sound, reach each other and the
// client, and are a quorum by the newest descriptor and by each of their own.
func (x *torture) hasSoundQuorum(key []byte) bool {
	var newest *replica.Status
	held := map[rangedesc.StoreID]*replica.Status{}
	for _, s := range x.c.Stores() {
		inner := x.c.InnerStore(s)
		if inner == nil || inner.Find(key) == nil {
			continue
		}
		held[s] = inner.Find(key).Status()
		if newest == nil || held[s].Desc.Generation > newest.Desc.Generation {
			newest = held[s]
		}
	}
	if newest == nil {
		return false
	}
	sound := slices.DeleteFunc(slices.Clone(newest.Desc.Replicas), func(r rangedesc.Replica) bool {
		st := held[r.StoreID]
		return st == nil || st.Desc.RangeID != newest.Desc.RangeID || st.ID != r.ReplicaID || st.Stopped != nil || st.Merging() ||
			x.ills.unsound[r.StoreID] || x.failedDisk[r.StoreID] || x.restored && r.StoreID == x.victim
	})
	for set := uint(1); set < 1<<len(sound); set++ {
		var members []rangedesc.Replica
		for rest := set; rest != 0; rest &= rest - 1 {
			members = append(members, sound[bits.TrailingZeros(rest)])
		}
		member := func(r rangedesc.Replica) bool {
			return slices.ContainsFunc(members, func(m rangedesc.Replica) bool { return m.ReplicaID == r.ReplicaID })
		}
		doubts := func(m rangedesc.Replica) bool { return !held[m.StoreID].Desc.HasQuorum(member) }
		if !newest.Merging() && newest.Desc.HasQuorum(member) && !slices.ContainsFunc(members, doubts) && x.connected(members) {
			return true
		}
	}
	return false
}

func (x *torture) connected(members []rangedesc.Replica) bool {
	for _, a := range members {
		for _, b := range members {
			if x.ills.cut[[2]rangedesc.StoreID{x.node(a.StoreID), x.node(b.StoreID)}] {
				return false
			}
		}
	}
	// The client is cut off from one node at most, so it reaches any that has a neighbour.
	return len(members) > 1 || !x.clientCutOff
}

// pollStatus is for a run with no faults, in which Status must never show an outage.
func (x *torture) pollStatus() {
	status, err := x.c.Client().Status(context.Background(), rangedesc.Span{})
	if outage := firstOutage(status); outage != "" || err != nil {
		x.note("status: %s", outage)
		x.t.Errorf("Status invents an outage: %s, %v", outage, err)
	}
}
