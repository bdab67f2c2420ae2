package rangedesc_test

import (
	"flag"
	"os"
	"slices"
	"testing"

	"go.etcd.io/raft/v3/confchange"
	"go.etcd.io/raft/v3/raftpb"
	"go.etcd.io/raft/v3/tracker"
	"pgregory.net/rapid"

	"github.com/rangekit/rangekit/rangedesc"
)

// TestMain seeds the properties. The flags -rapid.seed and -rapid.checks override it.
func TestMain(m *testing.M) {
	for name, value := range map[string]string{"rapid.seed": "1", "rapid.checks": "300", "rapid.nofailfile": "true"} {
		if err := flag.Set(name, value); err != nil {
			panic(err)
		}
	}
	os.Exit(m.Run())
}

// pair is a descriptor beside the configuration that Raft has reached by changes alone.
type pair struct {
	desc rangedesc.Descriptor
	raft confchange.Changer
}

func newPair(t *rapid.T) *pair {
	p := &pair{
		desc: rangedesc.Descriptor{RangeID: 1, NextReplicaID: 2, Replicas: []rangedesc.Replica{{NodeID: 1, StoreID: 1, ReplicaID: 1}}},
		raft: confchange.Changer{Tracker: tracker.MakeProgressTracker(1, 0), LastIndex: 1},
	}
	var err error
	if p.raft.Tracker.Config, p.raft.Tracker.Progress, err = confchange.Restore(p.raft, p.desc.ConfState()); err != nil {
		t.Fatal(err)
	}
	return p
}

// step applies the changes as RawNode.ApplyConfChange does, which panics on an error.
func (p *pair) step(t *rapid.T, next rangedesc.Descriptor) {
	for _, cc := range p.desc.ConfChanges(next) {
		var err error
		trk := &p.raft.Tracker
		if autoLeave, enters := cc.EnterJoint(); cc.LeaveJoint() {
			trk.Config, trk.Progress, err = p.raft.LeaveJoint()
		} else if enters {
			trk.Config, trk.Progress, err = p.raft.EnterJoint(autoLeave, cc.Changes...)
		} else {
			trk.Config, trk.Progress, err = p.raft.Simple(cc.Changes...)
		}
		if err != nil {
			t.Fatalf("from %v to %v, Raft refuses %s: %v", p.desc, next, raftpb.ConfChangesToString(cc.Changes), err)
		}
	}
	if err := p.raft.Tracker.ConfState().Equivalent(next.ConfState()); err != nil {
		t.Fatalf("from %v to %v: %v", p.desc, next, err)
	}
	// A replica that starts from a snapshot must reach it too.
	if _, _, err := confchange.Restore(confchange.Changer{Tracker: tracker.MakeProgressTracker(1, 0)}, next.ConfState()); err != nil {
		t.Fatalf("Raft cannot restore %v: %v", next, err)
	}
	p.desc = next
}

// placements puts at most one replica on each of five nodes, which have two stores each.
var placements = rapid.Custom(func(t *rapid.T) (p rangedesc.Placement) {
	nodes := rapid.Permutation([]rangedesc.StoreID{1, 2, 3, 4, 5}).Draw(t, "nodes")
	for i, store := range nodes[:rapid.IntRange(1, 5).Draw(t, "replicas")] {
		if rapid.Bool().Draw(t, "second store") {
			store += 100
		}
		if i == 0 || rapid.Bool().Draw(t, "votes") {
			p.Voters = append(p.Voters, store)
		} else {
			p.NonVoters = append(p.NonVoters, store)
		}
	}
	return p
})

func TestPlansAgreeWithRaft(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		p := newPair(t)
		for _, to := range rapid.SliceOfN(placements, 1, 6).Draw(t, "placements") {
			changes := p.desc.ChangesTo(to)
			if len(changes) == 0 {
				continue
			}
			steps, err := stepsOf(p.desc, rapid.Permutation(changes).Draw(t, "order"))
			if err != nil {
				t.Fatalf("from %v to %v: %v", p.desc, to, err)
			}
			if added := steps[0]; added.NextReplicaID > p.desc.NextReplicaID && rapid.Bool().Draw(t, "roll back") {
				steps, to = []rangedesc.Descriptor{added, added.RemoveLearners()}, p.desc.Placement(0)
			}
			for _, next := range steps {
				if err := p.desc.CheckStep(next); err != nil {
					t.Fatal(err)
				}
				p.step(t, next)
			}
			if p.desc.Changing() || !p.desc.Placement(0).SameStores(to) {
				t.Fatalf("ended at %v, want %v", p.desc, to)
			}
		}
	})
}

// mutate returns the next generation of d with a few arbitrary edits.
func mutate(t *rapid.T, d rangedesc.Descriptor) rangedesc.Descriptor {
	if d.Joint() && rapid.Bool().Draw(t, "leave") {
		d = d.Leave()
	} else {
		d = d.Bump()
	}
	for range rapid.IntRange(0, 3).Draw(t, "edits") {
		kind := rangedesc.ReplicaType(rapid.IntRange(0, 5).Draw(t, "type"))
		store := rangedesc.StoreID(rapid.IntRange(1, 8).Draw(t, "store"))
		i := rapid.IntRange(0, len(d.Replicas)-1).Draw(t, "replica")
		switch rapid.SampledFrom([]string{"retype", "learner", "add", "drop", "renumber"}).Draw(t, "edit") {
		case "retype":
			d.Replicas[i].Type = kind
		case "learner":
			kind = rangedesc.Learner
			fallthrough
		case "add":
			d.Replicas = append(d.Replicas, rangedesc.Replica{NodeID: rangedesc.NodeID(store), StoreID: store, ReplicaID: d.NextReplicaID, Type: kind})
			d.NextReplicaID++
		case "drop":
			if len(d.Replicas) > 1 {
				d.Replicas = slices.Delete(d.Replicas, i, i+1)
			}
		default:
			d.Replicas[i].ReplicaID = rangedesc.ReplicaID(store)
		}
	}
	return d
}

func TestRaftAcceptsWhatCheckStepAccepts(t *testing.T) {
	var joint, refused int
	rapid.Check(t, func(t *rapid.T) {
		p := newPair(t)
		for range 60 {
			next := mutate(t, p.desc)
			if p.desc.CheckStep(next) != nil {
				refused++
				continue
			}
			if p.step(t, next); next.Joint() {
				joint++
			}
		}
	})
	if joint == 0 || refused == 0 {
		t.Errorf("the walk is too tame: %d joint configurations and %d refusals", joint, refused)
	}
}

// Spans must behave as the sets of keys that they stand for.
func TestSpansAreSets(t *testing.T) {
	keys := [][]byte{{}, {0}, {0, 0}, {1}, {1, 0}, {1, 0xff}, {1, 0xff, 0}, {2}, {0xff}, {0xff, 0}}
	var spans []rangedesc.Span
	for _, start := range keys {
		for _, end := range keys {
			if s := (rangedesc.Span{Start: start, End: end}); !s.IsEmpty() {
				spans = append(spans, s)
			}
		}
		for _, key := range keys {
			prefixed := len(key) >= len(start) && slices.Equal(key[:len(start)], start)
			if rangedesc.Prefix(start).Contains(key) != prefixed || rangedesc.Point(start).Contains(key) != slices.Equal(key, start) {
				t.Errorf("the prefix or the point %q is wrong about %q", start, key)
			}
		}
	}
	for _, a := range spans {
		for _, b := range spans {
			overlaps, covers := false, true
			rest, more := a.After(b)
			for _, key := range keys {
				inA, inB := a.Contains(key), b.Contains(key)
				overlaps, covers = overlaps || inA && inB, covers && (inA || !inB)
				if a.Intersect(b).Contains(key) != (inA && inB) || (more && rest.Contains(key)) != (inA && !b.EndsAfter(key)) {
					t.Errorf("%v and %v: Intersect or After is wrong about %q", a, b, key)
				}
			}
			if a.Overlaps(b) != overlaps || a.Covers(b) != covers {
				t.Errorf("%v and %v: want overlaps=%v covers=%v", a, b, overlaps, covers)
			}
		}
	}
}
