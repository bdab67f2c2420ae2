package replica_test

import (
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/cockroachdb/datadriven"

	"github.com/rangekit/rangekit/internal/base"
	"github.com/rangekit/rangekit/rangedesc"
	"github.com/rangekit/rangekit/replica"
)

// whole returns r1 at generation 1, on s1 alone.
func whole() replica.State {
	return replica.State{Desc: rangedesc.Descriptor{
		RangeID: 1, Generation: 1, NextReplicaID: 2, Replicas: []rangedesc.Replica{{NodeID: 1, StoreID: 1, ReplicaID: 1}},
	}}
}

func withLearner(d rangedesc.Descriptor) rangedesc.Descriptor {
	d, id := d.Bump(), d.NextReplicaID
	d.Replicas = append(d.Replicas, rangedesc.Replica{NodeID: rangedesc.NodeID(id), StoreID: rangedesc.StoreID(id), ReplicaID: id, Type: rangedesc.Learner})
	d.NextReplicaID++
	return d
}

// classes lists the classes of err.
func classes(err error) string {
	if err == nil {
		return "ok"
	}
	var names []string
	for _, class := range base.Classes() {
		if errors.Is(err, class) {
			names = append(names, class.Error())
		}
	}
	return strings.Join(names, ", ")
}

// TestApply runs the files in testdata, which start with r1 as the only range.
// Each command is a transaction, and prints the states that it leaves.
//
//	add-learner, remove-learners, make-voter, mark-manual, unknown
//	split at=(c,m)
//	begin right=2, freeze, commit, abort, thaw, clear    each with merge=ID
//
// All take on=RANGE (by default 1), gen=N (by default the range's), decides=OP and manual.
func TestApply(t *testing.T) {
	kinds := map[string]replica.Kind{
		"split": replica.Split, "mark-manual": replica.MarkManual, "begin": replica.BeginMerge, "freeze": replica.Freeze,
		"commit": replica.CommitMerge, "abort": replica.AbortMerge, "thaw": replica.Thaw, "clear": replica.ClearMerge, "unknown": 99,
	}
	datadriven.Walk(t, "testdata", func(t *testing.T, path string) {
		states := []replica.State{1: whole()}
		datadriven.RunTest(t, path, func(t *testing.T, d *datadriven.TestData) string {
			number := func(key string, fallback int) int {
				if d.HasArg(key) {
					d.ScanArgs(t, key, &fallback)
				}
				return fallback
			}
			s := &states[number("on", 1)]
			txn := replica.Txn{
				Kind: kinds[d.Cmd], Generation: int64(number("gen", int(s.Desc.Generation))), Manual: d.HasArg("manual"),
				Op: replica.OpID(number("decides", 0)), Decides: d.HasArg("decides"), MergeID: replica.OpID(number("merge", 0)),
			}
			switch d.Cmd {
			case "add-learner":
				txn.Next = withLearner(s.Desc)
			case "remove-learners":
				txn.Next = s.Desc.RemoveLearners()
			case "make-voter":
				txn.Next = s.Desc.Bump()
				txn.Next.Replicas[1].Type = rangedesc.Voter
			case "begin":
				txn.Next = states[number("right", 0)].Desc
			case "split":
				for i, key := range d.CmdArgs[0].Vals {
					txn.Keys, txn.RangeIDs = append(txn.Keys, []byte(key)), append(txn.RangeIDs, rangedesc.RangeID(len(states)+i))
				}
			}
			before := describe(*s)
			effect, err := s.Apply(txn)
			if after := describe(*s); after != before {
				t.Errorf("%s: Apply changed its receiver from %s to %s", d.Pos, before, after)
			}
			if err != nil {
				return "rejected: " + classes(err)
			}
			*s = effect.State
			states = append(states, effect.Born...)
			out := describe(effect.State)
			for _, born := range effect.Born {
				out += "\n" + describe(born)
			}
			if effect.Absorbed != nil {
				out += fmt.Sprintf("\nabsorbed %v", effect.Absorbed)
			}
			return out
		})
	})
}

func describe(s replica.State) string {
	text := s.Desc.String()
	if s.Manual {
		text += " manual"
	}
	if len(s.Decided) > 0 {
		text += fmt.Sprintf(" decided=%v", s.Decided)
	}
	if s.FrozenBy != 0 {
		text += fmt.Sprintf(" frozen-by=%d", s.FrozenBy)
	}
	if m := s.Merge; m != nil {
		text += fmt.Sprintf(" merge=%d right=%v aborted=%v", m.ID, m.Right.RangeID, m.Aborted)
	}
	return text
}

// decideMany applies n deciding transactions, of the operations 1000, 1001 and so on.
func decideMany(t *testing.T, s replica.State, n int) replica.State {
	for op := range replica.OpID(n) {
		effect, err := s.Apply(replica.Txn{Generation: s.Desc.Generation, Next: s.Desc.Bump(), Op: 1000 + op, Decides: true})
		if err != nil {
			t.Fatal(err)
		}
		s = effect.State
	}
	return s
}

func TestMemoryOfOperationsIsBounded(t *testing.T) {
	s := decideMany(t, whole(), 100)
	if len(s.Decided) != 32 {
		t.Errorf("it remembers %d operations", len(s.Decided))
	}
	for i := range 100 {
		op, expected := replica.OpID(1000+i), int64(1+i)
		if s.HasDecided(op) != s.Remembers(expected) || s.HasDecided(op) != (i >= 68) {
			t.Errorf("operation %d: HasDecided is %v, and Remembers is %v", i, s.HasDecided(op), s.Remembers(expected))
		}
	}
}
