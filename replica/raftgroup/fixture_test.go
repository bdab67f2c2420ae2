package raftgroup

import (
	"context"
	"errors"
	"slices"
	"testing"

	"go.etcd.io/raft/v3/raftpb"

	"github.com/rangekit/rangekit/rangedesc"
	"github.com/rangekit/rangekit/replica"
)

// sliceLog is a Log that is durable at once.
type sliceLog struct {
	stalled  bool // No sync ends.
	hard     HardState
	start    EntryID
	entries  []*raftpb.Entry
	unloaded bool // It has no entries at hand.
}

func (l *sliceLog) Hard() HardState         { return l.hard }
func (l *sliceLog) Truncated() uint64       { return l.start.Index }
func (l *sliceLog) Last() uint64            { return l.start.Index + uint64(len(l.entries)) }
func (l *sliceLog) BytesAfter(uint64) int64 { return 0 }
func (l *sliceLog) Truncate(uint64)         {}

func (l *sliceLog) AfterSync(done func()) {
	if !l.stalled {
		done()
	}
}

func (l *sliceLog) Term(index uint64) uint64 {
	if index == l.start.Index {
		return l.start.Term
	}
	return l.entries[index-l.start.Index-1].GetTerm()
}

func (l *sliceLog) Entries(lo, hi, _ uint64) ([]*raftpb.Entry, error) {
	if l.unloaded {
		return nil, nil
	}
	return slices.Clone(l.entries[lo-l.start.Index-1 : hi-l.start.Index-1]), nil
}

func (l *sliceLog) Save(hard HardState, entries []*raftpb.Entry) {
	l.hard = hard
	if len(entries) > 0 {
		l.entries = append(l.entries[:entries[0].GetIndex()-l.start.Index-1], entries...)
	}
}

// fixture is the driver of replica 1 and its Env. The test plays the other replicas.
type fixture struct {
	*Driver
	t        *testing.T
	stored   *sliceLog
	sent     []Message
	restarts uint64              // Of every node.
	down     []rangedesc.StoreID // Those that are not live.
}

func (f *fixture) Halted(err error) { f.t.Errorf("it halted: %v", err) }
func (f *fixture) Post(work func()) { work() }
func (f *fixture) Go(func())        {}

func (f *fixture) Store(id rangedesc.StoreID) (Store, bool) {
	return Store{Live: !slices.Contains(f.down, id), Incarnation: f.restarts + 1}, true
}

func (f *fixture) SendSnapshot(context.Context, *Transfer) (uint64, error) {
	return 0, errors.ErrUnsupported
}

func (f *fixture) Send(m *Message) {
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
	origin := EntryID{Index: 10, Term: 5}
	f := &fixture{t: t, stored: &sliceLog{hard: HardState{Replica: 1, Term: origin.Term, Commit: origin.Index}, start: origin}}
	f.Driver = NewDriver(DriverConfig{Env: f, Log: f.stored, Self: desc.Replicas[0], Applied: Checkpoint{State: replica.State{Desc: desc}, Last: origin}})
	return f
}

// newLeader returns a leader whose followers all have its whole log.
func newLeader(t *testing.T, types []rangedesc.ReplicaType) *fixture {
	f := newFollower(t, types)
	f.Campaign()
	f.settle()
	term := f.hard.Term + 1
	for _, kind := range []raftpb.MessageType{raftpb.MsgPreVoteResp, raftpb.MsgVoteResp, raftpb.MsgAppResp} {
		for _, r := range f.state.Desc.Replicas[1:] {
			f.receive(r.ReplicaID, kind, Message{Term: term, Index: f.last})
			f.settle()
		}
	}
	if !f.Leading() {
		t.Fatal("it was not elected")
	}
	return f
}

// settle drains the driver, and applies its commands at once.
func (f *fixture) settle() {
	for f.Drain(); len(f.Commands()) > 0; f.Drain() {
		f.AppliedCommands(len(f.Commands()))
	}
}

// reconfigure acts as if the last applied entry had been a transaction that left next.
func (f *fixture) reconfigure(next rangedesc.Descriptor) {
	for _, cc := range f.state.Desc.ConfChanges(next) {
		f.node.ApplyConfChange(cc)
	}
	f.conf = f.applied
	f.setState(replica.State{Desc: next})
}

func (f *fixture) deliver(id rangedesc.ReplicaID, m Message) {
	f.t.Helper()
	m.Range, m.From, m.To = 1, f.state.Desc.Replicas[id-1], f.self
	err := m.Validate()
	if err == nil {
		_, err = f.Step(&m)
	}
	if err != nil {
		f.t.Fatal(err)
	}
}

func (f *fixture) receive(id rangedesc.ReplicaID, kind raftpb.MessageType, m Message) {
	f.t.Helper()
	m.Type = int32(kind)
	f.deliver(id, m)
}

// tickIdle is a tick with nothing to do, for which a leader has just heard from replica 2.
func (f *fixture) tickIdle() {
	if f.isLeader() && len(f.peers) > 0 {
		f.receive(2, raftpb.MsgHeartbeatResp, Message{Term: f.hard.Term})
	}
	f.Tick(Load{})
}
