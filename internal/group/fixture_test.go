package group

import (
	"slices"
	"testing"

	"go.etcd.io/raft/v3/raftpb"

	"github.com/rangekit/rangekit/internal/storage/disk"
	"github.com/rangekit/rangekit/internal/storage/raftlog"
	"github.com/rangekit/rangekit/internal/testing/disktest"
	"github.com/rangekit/rangekit/internal/wire"
	"github.com/rangekit/rangekit/rangedesc"
)

// fixture is the group of replica 1 and its host. The test plays the others.
type fixture struct {
	*Group
	t           *testing.T
	batch       disk.Batch
	journal     *raftlog.Journal
	sent        []wire.RaftMessage
	incarnation uint64 // Of every node.
}

func (f *fixture) Batch() disk.Batch                     { return f.batch }
func (f *fixture) Journal() *raftlog.Journal             { return f.journal }
func (f *fixture) Live(rangedesc.Replica) (uint64, bool) { return f.incarnation, true }

func (f *fixture) Send(m *wire.RaftMessage) {
	kept := *m
	kept.Entries = slices.Clone(m.Entries)
	f.sent = append(f.sent, kept)
}

func voters(n int) []rangedesc.ReplicaType {
	return slices.Repeat([]rangedesc.ReplicaType{rangedesc.Voter}, n)
}

func newFollower(t *testing.T, types []rangedesc.ReplicaType) *fixture {
	desc := rangedesc.Descriptor{RangeID: 1, NextReplicaID: rangedesc.ReplicaID(len(types) + 1)}
	for i, kind := range types {
		desc.Replicas = append(desc.Replicas, rangedesc.Replica{
			NodeID: rangedesc.NodeID(i + 1), StoreID: rangedesc.StoreID(i + 1), ReplicaID: rangedesc.ReplicaID(i + 1), Type: kind,
		})
	}
	d, origin := disktest.New(t), raftlog.Origin()
	f := &fixture{t: t, batch: d.Batch(), incarnation: 1}
	t.Cleanup(func() { disktest.Check(t, f.batch.Close()) })
	log := raftlog.New(d, 1, wire.HardState{Replica: 1, Term: origin.Term, Commit: origin.Index}, origin)
	var err error
	f.journal, err = raftlog.StartJournal(d, d.Batch(), nil, 1<<20)
	disktest.Check(t, err)
	f.Group, err = New(f, desc.Replicas[0], desc, log, wire.Applied{Last: origin})
	disktest.Check(t, err)
	return f
}

// newLeader returns a leader whose followers all have its whole log.
func newLeader(t *testing.T, types []rangedesc.ReplicaType) *fixture {
	f := newFollower(t, types)
	f.Campaign()
	f.settle()
	term := f.Term() + 1
	for _, kind := range []raftpb.MessageType{raftpb.MsgPreVoteResp, raftpb.MsgVoteResp, raftpb.MsgAppResp} {
		for _, r := range f.desc.Replicas[1:] {
			f.receive(r.ReplicaID, kind, wire.RaftMessage{Term: term, Index: f.last})
			f.settle()
		}
	}
	if !f.Leading() {
		t.Fatal("it was not elected")
	}
	return f
}

// settle drains the group, and syncs and applies at once.
func (f *fixture) settle() {
	for out, ok := f.Drain(); ok; out, ok = f.Drain() {
		f.Deliver(out.Durable)
		if len(out.Committed) > 0 {
			f.Applied(out.Committed)
		}
	}
}

func (f *fixture) from(id rangedesc.ReplicaID, m wire.RaftMessage) *wire.RaftMessage {
	m.Range, m.From, m.To = 1, f.desc.Replicas[id-1], f.self
	disktest.Check(f.t, Validate(&m))
	return &m
}

func (f *fixture) receive(id rangedesc.ReplicaID, kind raftpb.MessageType, m wire.RaftMessage) {
	m.Type = int32(kind)
	disktest.Check(f.t, f.Step(f.from(id, m)))
}
