package scatter_test

import (
	"context"
	"errors"
	"fmt"

	"go.etcd.io/raft/v3/raftpb"

	"github.com/rangekit/rangekit/learner"
	"github.com/rangekit/rangekit/rangedesc"
	"github.com/rangekit/rangekit/replica"
	"github.com/rangekit/rangekit/scatter"
)

// ownGroup is the caller's replica.Group. To stay short it has a toy log in place
// of Raft: an entry commits as soon as it is proposed, every follower has it,
// and the leader never changes.
type ownGroup struct {
	replica *replica.Replica
	index   uint64
	answers uint64
}

func (g *ownGroup) Propose(_ context.Context, term uint64, cc *raftpb.ConfChangeV2) (uint64, error) {
	_, data, err := raftpb.MarshalConfChange(cc)
	if err != nil {
		return 0, err
	}
	g.index++
	return g.index, g.apply(&raftpb.Entry{Index: new(g.index), Term: &term, Data: data})
}

// apply is what every replica does with a committed entry.
func (g *ownGroup) apply(entry *raftpb.Entry) error {
	txn, err := replica.DecodeTxn(entry)
	if err != nil {
		return err
	}
	state := g.replica.Status().State
	effect, rejected := state.Apply(txn)
	if rejected == nil {
		// Here a real host stores effect.State, and passes each of
		// state.Desc.ConfChanges(effect.State.Desc) to Raft.
		state = effect.State
	}
	g.replica.AppliedTxn(entry.GetIndex(), entry.GetTerm(), state, rejected)
	return nil
}

func (g *ownGroup) Progress(_ context.Context, ping bool) (replica.Progress, error) {
	p := replica.Progress{Commit: g.index, Followers: map[rangedesc.ReplicaID]replica.Follower{}}
	for _, r := range g.replica.Status().Desc.Replicas {
		p.Followers[r.ReplicaID] = replica.Follower{Match: g.index, Answers: g.answers}
	}
	if ping {
		g.answers++
		g.replica.Progressed()
	}
	return p, nil
}

func (g *ownGroup) SendSnapshot(_ context.Context, to rangedesc.Replica, _ bool) error {
	if to.StoreID == 3 {
		return errors.New("the disk is full")
	}
	return nil
}

func (g *ownGroup) HandOver(context.Context, rangedesc.Replica) error { return errors.ErrUnsupported }

func (g *ownGroup) Store(id rangedesc.StoreID) (replica.Store, bool) {
	return replica.Store{Node: rangedesc.NodeID(id), Live: true}, 1 <= id && id <= 4
}

// ownMover is the caller's scatter.Mover. It has one range, and leads it.
type ownMover struct{ leader *replica.Replica }

func (m ownMover) Lookup(context.Context, []byte) (scatter.Range, error) {
	s := m.leader.Status()
	return scatter.Range{Desc: s.Desc, Leader: s.LeaderStore()}, nil
}

func (m ownMover) Move(ctx context.Context, from scatter.Range, to rangedesc.Placement, o learner.Options) (rangedesc.Descriptor, error) {
	return learner.Relocate(ctx, m.leader, &from.Desc, to, o)
}

// A host with its own Raft groups makes one change by hand, and then lets the
// loop find a way round a full store.
func Example_ownGroup() {
	ctx := context.Background()
	desc := rangedesc.Descriptor{
		RangeID: 1, Generation: 1, NextReplicaID: 2,
		Replicas: []rangedesc.Replica{{NodeID: 1, StoreID: 1, ReplicaID: 1}},
	}
	g := &ownGroup{index: 1}
	g.replica = replica.New(g, 1, replica.State{Desc: desc})
	g.replica.SetLeader(1, 1) // It leads in term 1,
	g.replica.Applied(1, 1)   // and has applied an entry of that term.

	add := []rangedesc.Change{{Type: rangedesc.AddVoter, StoreID: 2}}
	desc, err := learner.Change(ctx, g.replica, desc, add, learner.Options{})
	fmt.Println(desc, err)

	plan := func(_ scatter.Range, avoid []rangedesc.StoreID) (rangedesc.Placement, error) {
		if len(avoid) > 0 {
			return rangedesc.Placement{Voters: []rangedesc.StoreID{1, 4}}, nil
		}
		return rangedesc.Placement{Voters: []rangedesc.StoreID{1, 3}}, nil
	}
	report, err := scatter.Run(ctx, ownMover{g.replica}, []scatter.Range{{Desc: desc, Leader: 1}}, plan, scatter.Options{})
	for _, result := range report.Ranges {
		fmt.Println(result.After, "after", result.Attempts, "attempts", err)
	}

	// Output:
	// r1 [min, max) gen=4 s1 s2 <nil>
	// r1 [min, max) gen=10 s1 s4 after 2 attempts <nil>
}
