package replica

import (
	"github.com/cockroachdb/errors"
	"go.etcd.io/raft/v3/raftpb"
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"

	"github.com/rangekit/rangekit/internal/base"
	"github.com/rangekit/rangekit/rangedesc"
)

// ErrNotTxn says that a conf change was not proposed through this package.
var ErrNotTxn = errors.New("the conf change is not a descriptor transaction")

// confChange wraps txn for Raft. Every transaction is a conf change, so Raft
// allows one in flight and holds no election with one unapplied. Raft checks
// only whether it ends a joint configuration: hosts apply what
// Descriptor.ConfChanges gives.
func (txn Txn) confChange(leavesJoint bool) (*raftpb.ConfChangeV2, error) {
	data, err := txn.Marshal()
	cc := &raftpb.ConfChangeV2{Context: data}
	if !leavesJoint {
		cc.Changes = []*raftpb.ConfChangeSingle{{Type: raftpb.ConfChangeUpdateNode.Enum()}}
	}
	return cc, err
}

// DecodeTxn returns the transaction in a conf change entry.
//
// After any error the host must stop the replica, and not pass over the entry,
// since other replicas may apply it. The error is [ErrNotTxn] for a conf change
// of the host's own, and [ErrHalt] for a transaction with a kind or a field that
// only a later version knows. Any other means that the entry is damaged.
func DecodeTxn(entry *raftpb.Entry) (Txn, error) {
	txn, err := decodeTxn(entry)
	if err != nil {
		return Txn{}, errors.Wrapf(err, "decoding the entry at index %d", entry.GetIndex())
	}
	return txn, nil
}

func decodeTxn(entry *raftpb.Entry) (txn Txn, err error) {
	var cc raftpb.ConfChangeV2
	if err := proto.Unmarshal(entry.GetData(), &cc); err != nil {
		return txn, err
	}
	if entry.GetType() == raftpb.EntryConfChange || !wrapsTxn(&cc) {
		return txn, ErrNotTxn
	}
	if err := txn.Unmarshal(cc.GetContext()); err != nil {
		return txn, err
	}
	if err := base.CheckWhole(txn.Size(), len(cc.GetContext())); err != nil {
		return txn, err
	}
	return txn, txn.checkKnown()
}

// wrapsTxn reports whether cc is of the form that confChange gives: it names no
// replica, and its context has the field Next, which every Txn has even if empty.
func wrapsTxn(cc *raftpb.ConfChangeV2) bool {
	const nextField = 8
	for _, change := range cc.GetChanges() {
		if change.GetNodeId() != 0 {
			return false
		}
	}
	for rest := cc.GetContext(); len(rest) > 0; {
		field, kind, size := protowire.ConsumeField(rest)
		if size < 0 {
			return false
		}
		if field == nextField && kind == protowire.BytesType {
			return true
		}
		rest = rest[size:]
	}
	return false
}

// checkKnown fails with ErrHalt if txn has a value that only a later version
// knows. To reject it would part this replica from those that apply it.
func (txn Txn) checkKnown() error {
	if txn.Kind < 0 || txn.Kind >= kinds {
		return errors.Newf("%w: transaction of unknown kind %d", ErrHalt, txn.Kind)
	}
	for _, r := range txn.Next.Replicas {
		if r.Type > rangedesc.VoterDemotingToNonVoter {
			return errors.Newf("%w: transaction with a replica of %v", ErrHalt, r.Type)
		}
	}
	return nil
}
