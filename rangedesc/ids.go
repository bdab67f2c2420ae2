package rangedesc

import (
	"fmt"
	"strconv"
	"strings"

	"github.com/rangekit/rangekit/internal/errs"
)

// NodeID names a process. IDs start at one and are never reused.
type NodeID int32

// StoreID names a disk. IDs start at one and are never reused.
type StoreID int32

// RangeID names a range and its Raft group.
type RangeID int64

// ReplicaID names a replica within its range.
type ReplicaID int32

func (id NodeID) String() string  { return "n" + strconv.Itoa(int(id)) }
func (id StoreID) String() string { return "s" + strconv.Itoa(int(id)) }
func (id RangeID) String() string { return "r" + strconv.FormatInt(int64(id), 10) }

// ParseStoreID reads a store as people write it: "s3", "S3" or "3".
func ParseStoreID(text string) (StoreID, error) {
	id, err := parseID(text, "store", 32)
	return StoreID(id), err
}

// ParseRangeID reads a range as people write it: "r3", "R3" or "3".
func ParseRangeID(text string) (RangeID, error) {
	id, err := parseID(text, "range", 64)
	return RangeID(id), err
}

func parseID(text, noun string, bits int) (int64, error) {
	id, err := strconv.ParseInt(strings.TrimPrefix(strings.ToLower(strings.TrimSpace(text)), noun[:1]), 10, bits)
	if err != nil || id < 1 {
		return 0, errs.Errorf("%q is not a %s: write it as %c3 or 3", text, noun, noun[0])
	}
	return id, nil
}

// ReplicaType is a replica's part in its Raft group.
type ReplicaType int32

// Voter and NonVoter are lasting. The others exist only during a change.
const (
	Voter                   ReplicaType = iota
	NonVoter                            // Follows the log without a vote.
	Learner                             // Is being filled, or is about to be removed.
	VoterIncoming                       // Votes in the new half of a joint configuration.
	VoterDemotingToLearner              // Votes in the old half, and then goes.
	VoterDemotingToNonVoter             // Votes in the old half, and then stays.
)

// VotesAfter reports whether the replica votes in the incoming configuration,
// which outside a joint configuration is the only one.
func (t ReplicaType) VotesAfter() bool { return t == Voter || t == VoterIncoming }

// VotesBefore reports whether the replica votes in the outgoing configuration,
// which outside a joint configuration is the only one.
func (t ReplicaType) VotesBefore() bool { return t == Voter || t.demoting() }

func (t ReplicaType) demoting() bool {
	return t == VoterDemotingToLearner || t == VoterDemotingToNonVoter
}

// Settled returns the type that the replica has once the joint configuration ends.
func (t ReplicaType) Settled() ReplicaType {
	switch t {
	case VoterIncoming:
		return Voter
	case VoterDemotingToLearner:
		return Learner
	case VoterDemotingToNonVoter:
		return NonVoter
	default:
		return t
	}
}

func (t ReplicaType) String() string {
	return enumName(int32(t), "voter", "non-voter", "learner", "incoming", "demoting-to-learner", "demoting-to-non-voter")
}

// ChangeType is what a Change does. To promote a non-voter, add it as a voter.
// To demote a voter, list its store under both RemoveVoter and AddNonVoter.
type ChangeType int32

// The kinds of Change.
const (
	AddVoter ChangeType = iota
	RemoveVoter
	AddNonVoter
	RemoveNonVoter
)

func (t ChangeType) String() string {
	return enumName(int32(t), "add voter", "remove voter", "add non-voter", "remove non-voter")
}

func enumName(v int32, names ...string) string {
	if v < 0 || int(v) >= len(names) {
		return fmt.Sprintf("unknown type %d", v)
	}
	return names[v]
}
