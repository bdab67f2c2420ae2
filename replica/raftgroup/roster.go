package raftgroup

import (
	"math"
	"slices"

	"github.com/cockroachdb/errors"
	"go.etcd.io/raft/v3"
	"go.etcd.io/raft/v3/raftpb"

	"github.com/rangekit/rangekit/rangedesc"
	"github.com/rangekit/rangekit/replica"
)

// Roster describes a group that runs on plain etcd Raft, so that it can be adopted one
// member at a time. Every member must use the same Roster.
type Roster struct {
	Range rangedesc.RangeID
	Span  rangedesc.Span
	// Members is the configuration after the last conf change, which must not be joint.
	// They get the replica IDs from one on, in this order.
	Members []Member
	// LastConfChange is the index of that conf change, which must have committed. It is
	// zero if there has been none.
	LastConfChange uint64
}

// Member is one replica of a [Roster].
type Member struct {
	RaftID   uint64
	Node     rangedesc.NodeID
	Store    rangedesc.StoreID
	NonVoter bool // Raft has it as a learner.
}

// Descriptor returns the descriptor that the range has once it is adopted.
func (r Roster) Descriptor() (rangedesc.Descriptor, error) {
	replicas := make([]rangedesc.Replica, len(r.Members))
	for i, m := range r.Members {
		if m.RaftID == raft.None || r.index(m.RaftID) != i {
			return rangedesc.Descriptor{}, errors.Newf("%w: Raft ID %d is zero or listed twice", replica.ErrInvalidChange, m.RaftID)
		}
		replicas[i] = rangedesc.Replica{NodeID: m.Node, StoreID: m.Store}
		if m.NonVoter {
			replicas[i].Type = rangedesc.NonVoter
		}
	}
	desc := numbered(r.Range, r.Span, replicas)
	return desc, desc.Validate()
}

// index returns the place of a Raft ID among the members, or -1.
func (r Roster) index(raftID uint64) int {
	return slices.IndexFunc(r.Members, func(m Member) bool { return m.RaftID == raftID })
}

// vote translates a saved vote. One for a former member must still keep the replica from
// voting again in that term, so it becomes a number that is no replica's ID.
func (r Roster) vote(raftID uint64) uint64 {
	switch i := r.index(raftID); {
	case raftID == raft.None:
		return raft.None
	case i < 0:
		return math.MaxInt32 + 1
	default:
		return uint64(i + 1)
	}
}

// FromRaft turns a message of a member that is not yet adopted into one for Host.Receive.
// An error means that it is to be dropped: it is from or for a former member, or it is a
// snapshot or a forwarded request, which a Host does not take in this form.
func (r Roster) FromRaft(m *raftpb.Message) ([]byte, error) {
	desc, err := r.Descriptor()
	if err != nil {
		return nil, err
	}
	from, to := r.index(m.GetFrom()), r.index(m.GetTo())
	if from < 0 || to < 0 {
		return nil, errors.Newf("%d and %d are not both members of %v", m.GetFrom(), m.GetTo(), r.Range)
	}
	out := Message{Range: r.Range, From: desc.Replicas[from], To: desc.Replicas[to]}
	out.fromRaft(m)
	if err := out.Validate(); err != nil {
		return nil, err
	}
	return out.Marshal()
}

// ToRaft turns a message that a Host gave Transport.Send into one for a member that is not
// yet adopted. The result shares memory with message. An error means that it is to be
// dropped: it is another range's, or of a kind that plain Raft does not have.
func (r Roster) ToRaft(message []byte) (*raftpb.Message, error) {
	m := new(Message)
	if err := m.Unmarshal(message); err != nil {
		return nil, err
	}
	from, to := int(m.From.ReplicaID)-1, int(m.To.ReplicaID)-1
	switch {
	case m.Range != r.Range || min(from, to) < 0 || max(from, to) >= len(r.Members):
		return nil, errors.Newf("it is not between members of %v", r.Range)
	case m.Probe != 0 || m.Proof != nil:
		return nil, errors.New("plain Raft has no such message")
	}
	out := m.toRaft()
	out.From = new(r.Members[from].RaftID)
	out.To = new(r.Members[to].RaftID)
	return out, nil
}
