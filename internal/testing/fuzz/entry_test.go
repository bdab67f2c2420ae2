package fuzz_test

import (
	"bytes"
	"errors"
	"maps"
	"testing"

	"go.etcd.io/raft/v3/raftpb"
	"google.golang.org/protobuf/proto"

	"github.com/rangekit/rangekit/internal/base"
	"github.com/rangekit/rangekit/internal/storage/apply"
	"github.com/rangekit/rangekit/internal/storage/disk"
	"github.com/rangekit/rangekit/internal/storage/engine"
	"github.com/rangekit/rangekit/internal/storage/keys"
	"github.com/rangekit/rangekit/internal/storage/records"
	"github.com/rangekit/rangekit/internal/storage/snap"
	"github.com/rangekit/rangekit/internal/testing/disktest"
	"github.com/rangekit/rangekit/internal/wire"
	"github.com/rangekit/rangekit/rangedesc"
	"github.com/rangekit/rangekit/replica"
)

// machine takes any payload, and never halts.
type machine struct{}

func (machine) Apply(rw base.ReadWriter, cmd []byte) ([]byte, error) {
	if len(cmd) == 0 {
		return nil, rw.DeleteSpan(rw.Span())
	}
	old, _, err := rw.Get(cmd[:1])
	return old, errors.Join(rw.Set(rw.Span().Start, cmd), err)
}

func (machine) Query(r base.Reader, _ []byte) (out []byte, err error) {
	err = r.Scan(r.Span(), func(key, _ []byte) bool { out = append(out, key...); return true })
	return out, err
}

func span(start, end string) rangedesc.Span {
	return rangedesc.Span{Start: []byte(start), End: []byte(end)}
}

func member(n int) rangedesc.Replica {
	return rangedesc.Replica{NodeID: rangedesc.NodeID(n), StoreID: rangedesc.StoreID(n), ReplicaID: rangedesc.ReplicaID(n)}
}

func descriptor(id rangedesc.RangeID, start, end string) rangedesc.Descriptor {
	return rangedesc.Descriptor{
		RangeID: id, Span: span(start, end), Replicas: []rangedesc.Replica{member(1), member(2), member(3)}, NextReplicaID: 4, Generation: 1,
	}
}

func encode[M wire.Message](messages ...M) (all [][]byte) {
	for _, m := range messages {
		all = append(all, wire.Encode(m))
	}
	return all
}

// checkReplicas checks that the disk would load, and that each replica's data adds up.
func checkReplicas(t *testing.T, d *disk.Disk) {
	t.Helper()
	all, _, err := records.Load(d)
	disktest.Check(t, err)
	for i, r := range all {
		source, err := snap.Open(d, r.State.Desc.RangeID)
		disktest.Check(t, err)
		_, err = source.Checksum(func(int) error { return nil })
		source.Close()
		if err != nil || uint64(len(source.Image.History)) != min(r.Applied.History, keys.HistorySlots) {
			t.Errorf("%v has %d of its %d history records: %v", r.State.Desc, len(source.Image.History), r.Applied.History, err)
		}
		for _, other := range all[:i] {
			if other.State.Desc.Span.Overlaps(r.State.Desc.Span) {
				t.Errorf("%v overlaps %v", r.State.Desc, other.State.Desc)
			}
		}
	}
}

var entries = target{
	corpus: encode(
		&wire.Entry{Time: 1, Commands: []wire.Command{{Start: []byte("a"), End: []byte("c"), Payload: []byte("b1"), ID: []byte("id")}}},
		&wire.Entry{Time: 2, Commands: []wire.Command{{Start: []byte("k"), End: []byte("l"), Payload: []byte("k")}, {End: []byte("m")}}},
		&wire.Entry{Time: 2 * int64(base.IDRetention), Sweep: true},
		&wire.Entry{Checksum: 7},
		&wire.Entry{Commands: []wire.Command{
			{Record: &wire.RecordChange{Join: &wire.Join{Token: 1, Node: 1, Stores: 2}}},
			{Record: &wire.RecordChange{Drain: 1}},
			{Record: &wire.RecordChange{Policy: &wire.Policy{Voters: 3}}},
		}},
	),
	check: func(t *testing.T, setting uint8, inputs ...[]byte) {
		d := disktest.New(t)
		disktest.Check(t, records.Bootstrap(d, "cluster"))
		stored, _, err := records.Load(d)
		disktest.Check(t, err)
		e := engine.New(d)
		defer e.Close()
		a, r := apply.New(machine{}), apply.NewRange(d, new(apply.Memory), descriptor(1, "", "m"), setting%8 == 7, stored[0].Applied)
		for _, data := range inputs {
			before := disktest.Dump(t, d, keys.Bounds{})
			entry := &raftpb.Entry{Index: new(r.Applied.Last.Index + 1), Term: new(r.Applied.Last.Term), Data: data}
			_, _, err := a.Run(r, []*raftpb.Entry{entry}, func(int) []apply.Result { return make([]apply.Result, 2) })
			if malformed := wire.DecodeWhole(new(wire.Entry), data); (err != nil) != (malformed != nil) && !errors.Is(err, base.ErrHalt) {
				t.Fatalf("applying %x gave %v, and decoding it %v", data, err, malformed)
			} else if err != nil && !maps.Equal(before, disktest.Dump(t, d, keys.Bounds{})) {
				t.Fatalf("%x gave %v, and changed the disk", data, err)
			} else if err == nil {
				f := r.StartFlush()
				disktest.Check(t, f.Write(t.Context(), e))
				r.Flushed(f)
			}
		}
		for _, outside := range keys.In(span("m", "")) {
			if found := disktest.Dump(t, d, outside); len(found) > 0 {
				t.Errorf("it wrote %q, outside its range", found)
			}
		}
		checkReplicas(t, d)
	},
}

func FuzzEntries(f *testing.F)        { entries.fuzz(f) }
func TestMutatedEntries(t *testing.T) { entries.seeded(t, 40, 100) }

func txnData(txn replica.Txn) []byte {
	data, _ := proto.Marshal(&raftpb.ConfChangeV2{Context: wire.Encode(&txn)}) // It cannot fail.
	return data
}

// txnStates are the states in which the corpus of transactions applies.
func txnStates() (states []replica.State, corpus [][]byte) {
	rest := replica.State{Desc: descriptor(1, "", "m")}
	added := rest.Desc.Bump()
	added.Replicas, added.NextReplicaID = append(added.Replicas, member(4)), 5
	added.Replicas[3].Type = rangedesc.Learner
	joint := added.Clone().Bump()
	joint.Replicas[0].Type, joint.Replicas[3].Type = rangedesc.VoterDemotingToLearner, rangedesc.VoterIncoming
	begin := replica.Txn{Kind: replica.BeginMerge, Generation: 1, MergeID: 9, Next: descriptor(2, "m", "t")}
	for _, story := range [][]replica.Txn{
		{{Generation: 1, Next: added}, {Generation: 2, Next: joint, Op: 5, Decides: true}, {Generation: 3, Next: joint.Leave()}},
		{{Kind: replica.Split, Generation: 1, Keys: [][]byte{[]byte("c"), []byte("f")}, RangeIDs: []rangedesc.RangeID{7, 8}}},
		{begin, {Kind: replica.CommitMerge, MergeID: 9}},
		{begin, {Kind: replica.AbortMerge, MergeID: 9}, {Kind: replica.ClearMerge, MergeID: 9}},
		{{Kind: replica.Freeze, Generation: 1, MergeID: 9}, {Kind: replica.Thaw, Generation: 1}, {Kind: replica.MarkManual, Generation: 2}},
	} {
		state := rest
		for _, txn := range story {
			effect, err := state.Apply(txn)
			if err != nil {
				panic(err)
			}
			states, corpus, state = append(states, state), append(corpus, txnData(txn)), effect.State
		}
	}
	return states, corpus
}

// checkTxn checks that a transaction that applies leaves valid descriptors, which
// still cover the range's keys. So must the commit of a merge that it begins.
func checkTxn(t *testing.T, state replica.State, txn replica.Txn) {
	before := wire.Encode(&state)
	effect, err := state.Apply(txn)
	if !bytes.Equal(wire.Encode(&state), before) {
		t.Fatalf("%+v changed the state that it was applied to", txn)
	} else if err != nil {
		return
	}
	covered := rangedesc.Span{Start: state.Desc.Span.Start, End: state.Desc.Span.Start}
	for _, part := range append([]replica.State{effect.State}, effect.Born...) {
		if err := part.Desc.Validate(); err != nil || !bytes.Equal(part.Desc.Span.Start, covered.End) || part.Desc.Generation < state.Desc.Generation {
			t.Fatalf("%+v made %v of %+v: %v", txn, part.Desc, state, err)
		}
		covered.End = part.Desc.Span.End
	}
	if !covered.Covers(state.Desc.Span) {
		t.Fatalf("%+v left %v of %+v", txn, covered, state)
	}
	if txn.Kind == replica.BeginMerge {
		checkTxn(t, effect.State, replica.Txn{Kind: replica.CommitMerge, MergeID: txn.MergeID})
	}
}

func txns() target {
	states, corpus := txnStates()
	return target{corpus, func(t *testing.T, _ uint8, inputs ...[]byte) {
		for _, data := range inputs {
			if txn, err := replica.DecodeTxn(&raftpb.Entry{Data: data}); err == nil {
				for _, state := range states {
					checkTxn(t, state, txn)
				}
			}
		}
	}}
}

func FuzzTxns(f *testing.F)        { txns().fuzz(f) }
func TestMutatedTxns(t *testing.T) { txns().seeded(t, 10, 1000) }

func TestFieldOfALaterVersionHaltsTheReplica(t *testing.T) {
	const laterField = "\xf8\x01\x01"
	nest := func(field byte, inner string) string { return string([]byte{field<<3 | 2, byte(len(inner))}) + inner }
	drain := string(wire.Encode(&wire.Entry{Commands: []wire.Command{{Record: &wire.RecordChange{Drain: 1}}}}))
	for name, c := range map[string]struct{ entry, record string }{
		"entry":          {laterField, ""},
		"command":        {nest(1, laterField), ""},
		"record change":  {nest(1, nest(5, laterField)), ""},
		"policy":         {nest(1, nest(5, nest(2, laterField))), ""},
		"cluster record": {drain, laterField},
	} {
		d := disktest.New(t)
		b := d.Batch()
		b.Put(keys.Record.Of(1), append(wire.Encode(&wire.Record{Stores: make([]wire.Member, 1)}), c.record...))
		disktest.Check(t, d.Write(b, false))
		r := apply.NewRange(d, new(apply.Memory), descriptor(1, "", "m"), false, wire.Applied{})
		_, _, err := apply.New(machine{}).Run(r, []*raftpb.Entry{{Data: []byte(c.entry)}}, func(int) []apply.Result { return nil })
		if !errors.Is(err, base.ErrHalt) {
			t.Errorf("in the %s, it gave %v", name, err)
		}
	}
}
