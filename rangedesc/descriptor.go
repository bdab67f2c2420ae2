// Package rangedesc is the range descriptor as a value: its invariants, its
// legal transitions and the Raft configuration that it stands for. It does no
// I/O and reads no clock. No method changes its receiver.
package rangedesc

import (
	"fmt"
	"slices"
	"strings"

	"github.com/cockroachdb/errors"

	"github.com/rangekit/rangekit/internal/errs"
)

// ErrInvalidChange marks a change or a descriptor that breaks a rule of this
// package. Trying again does not help.
var ErrInvalidChange = errors.New("invalid change")

// MaxReplicas is the most replicas that a range has outside a change.
const MaxReplicas = 64

func invalid(format string, args ...any) error {
	return errs.Errorf("%w: "+format, append([]any{ErrInvalidChange}, args...)...)
}

// Validate checks the invariants of a descriptor:
//   - its IDs are positive, and replica IDs are distinct and below NextReplicaID;
//   - its span holds a key;
//   - no store has two replicas;
//   - both halves of its configuration have a voter;
//   - no node has two replicas that outlast the change in progress.
func (d Descriptor) Validate() error {
	switch {
	case d.RangeID < 1 || d.Generation < 0:
		return invalid("range ID %d at generation %d", d.RangeID, d.Generation)
	case d.Span.IsEmpty():
		return invalid("%v has the empty span %v", d.RangeID, d.Span)
	case len(d.Replicas) > 2*MaxReplicas:
		return invalid("%v has %d replicas, and the limit is %d", d.RangeID, len(d.Replicas), MaxReplicas)
	}
	var before, after bool
	for i, r := range d.Replicas {
		if r.NodeID < 1 || r.StoreID < 1 || r.ReplicaID < 1 || r.ReplicaID >= d.NextReplicaID ||
			r.Type < Voter || r.Type > VoterDemotingToNonVoter {
			return invalid("%v has the malformed replica %v (node %d, replica ID %d)", d.RangeID, r, r.NodeID, r.ReplicaID)
		}
		for _, o := range d.Replicas[:i] {
			switch {
			case o.StoreID == r.StoreID:
				return invalid("%v is listed twice", r.StoreID)
			case o.ReplicaID == r.ReplicaID:
				return invalid("%v and %v share replica ID %d", o.StoreID, r.StoreID, r.ReplicaID)
			case o.NodeID == r.NodeID && o.Type.Settled() != Learner && r.Type.Settled() != Learner:
				return invalid("%v and %v would put two replicas on node %v", o.StoreID, r.StoreID, r.NodeID)
			}
		}
		before, after = before || r.Type.VotesBefore(), after || r.Type.VotesAfter()
	}
	if !before || !after {
		return invalid("%v would have no voter left", d.RangeID)
	}
	return nil
}

// Clone returns a copy of d that shares no memory with it.
func (d Descriptor) Clone() Descriptor {
	d.Span, d.Replicas = d.Span.Clone(), slices.Clone(d.Replicas)
	return d
}

// Equal reports whether d and o are the same in every field.
func (d Descriptor) Equal(o Descriptor) bool {
	return d.RangeID == o.RangeID && d.Generation == o.Generation && d.NextReplicaID == o.NextReplicaID &&
		d.Span.Equal(o.Span) && slices.Equal(d.Replicas, o.Replicas)
}

// OnStore returns the replica that store holds.
func (d Descriptor) OnStore(store StoreID) (Replica, bool) {
	return d.find(func(r Replica) bool { return r.StoreID == store })
}

// ByID returns the replica that has this ID.
func (d Descriptor) ByID(id ReplicaID) (Replica, bool) {
	return d.find(func(r Replica) bool { return r.ReplicaID == id })
}

func (d Descriptor) find(match func(Replica) bool) (Replica, bool) {
	if i := slices.IndexFunc(d.Replicas, match); i >= 0 {
		return d.Replicas[i], true
	}
	return Replica{}, false
}

// Removed reports whether d proves that the replica with this ID has left the range.
func (d Descriptor) Removed(id ReplicaID) bool {
	_, member := d.ByID(id)
	return !member && id < d.NextReplicaID
}

// Joint reports whether d is a joint configuration.
func (d Descriptor) Joint() bool {
	return slices.ContainsFunc(d.Replicas, func(r Replica) bool { return r.Type != r.Type.Settled() })
}

// Changing reports whether d is joint or has a learner.
func (d Descriptor) Changing() bool {
	return slices.ContainsFunc(d.Replicas, func(r Replica) bool { return r.Type != Voter && r.Type != NonVoter })
}

// HasQuorum reports whether the replicas for which up is true are a majority
// of both halves of the configuration.
func (d Descriptor) HasQuorum(up func(Replica) bool) bool {
	var before, after int
	for _, r := range d.Replicas {
		vote := -1
		if up(r) {
			vote = 1
		}
		if r.Type.VotesBefore() {
			before += vote
		}
		if r.Type.VotesAfter() {
			after += vote
		}
	}
	return before > 0 && after > 0
}

// Placement returns where the range rests if any change in progress stops
// adding replicas. If leader is one of the voters, it comes first.
func (d Descriptor) Placement(leader StoreID) Placement {
	var p Placement
	for _, r := range d.Replicas {
		switch t := r.Type.Settled(); {
		case t == Voter && r.StoreID == leader:
			p.Voters = slices.Insert(p.Voters, 0, r.StoreID)
		case t == Voter:
			p.Voters = append(p.Voters, r.StoreID)
		case t == NonVoter:
			p.NonVoters = append(p.NonVoters, r.StoreID)
		}
	}
	return p
}

// SameStores reports whether p and o have the same voters and the same
// non-voters, whoever leads.
func (p Placement) SameStores(o Placement) bool {
	same := func(a, b []StoreID) bool {
		return slices.Equal(slices.Sorted(slices.Values(a)), slices.Sorted(slices.Values(b)))
	}
	return same(p.Voters, o.Voters) && same(p.NonVoters, o.NonVoters)
}

// String gives the form: r1 [min, max) gen=2 s1 s2 s3 s4(learner).
func (d Descriptor) String() string { return d.StringLedBy(0) }

// StringLedBy is String with a star on the leader's store.
func (d Descriptor) StringLedBy(leader StoreID) string {
	var b strings.Builder
	fmt.Fprintf(&b, "%v %v gen=%d", d.RangeID, d.Span, d.Generation)
	for _, r := range d.Replicas {
		b.WriteString(" " + r.String())
		if r.StoreID == leader {
			b.WriteByte('*')
		}
	}
	return b.String()
}

func (r Replica) String() string {
	if r.Type == Voter {
		return r.StoreID.String()
	}
	return fmt.Sprintf("%v(%v)", r.StoreID, r.Type)
}

func (c Change) String() string { return fmt.Sprintf("%v %v", c.Type, c.StoreID) }

func (p Placement) String() string {
	if len(p.NonVoters) == 0 {
		return fmt.Sprintf("voters=%v", p.Voters)
	}
	return fmt.Sprintf("voters=%v non-voters=%v", p.Voters, p.NonVoters)
}
