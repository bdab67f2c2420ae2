package replica_test

import (
	"errors"
	"testing"

	"go.etcd.io/raft/v3/raftpb"
	"google.golang.org/protobuf/proto"

	"github.com/rangekit/rangekit/rangedesc"
	"github.com/rangekit/rangekit/replica"
)

func TestWhatOtherReplicasMayApplyIsNeverJustRejected(t *testing.T) {
	encode := func(txn replica.Txn) []byte {
		data, err := txn.Marshal()
		if err != nil {
			t.Fatal(err)
		}
		return data
	}
	known := encode(replica.Txn{Kind: replica.MarkManual})
	add := []*raftpb.ConfChangeSingle{{Type: raftpb.ConfChangeAddNode.Enum(), NodeId: new(uint64(4))}}
	laterType := rangedesc.Descriptor{Replicas: []rangedesc.Replica{{Type: 9}}}
	for name, c := range map[string]struct {
		cc   *raftpb.ConfChangeV2
		want error
	}{
		"a transaction":               {&raftpb.ConfChangeV2{Context: known}, nil},
		"an ordinary change":          {&raftpb.ConfChangeV2{Changes: add}, replica.ErrNotTxn},
		"one with a likely context":   {&raftpb.ConfChangeV2{Changes: add, Context: known}, replica.ErrNotTxn},
		"an ordinary leave":           {&raftpb.ConfChangeV2{}, replica.ErrNotTxn},
		"one with the host's context": {&raftpb.ConfChangeV2{Context: []byte{8, 1}}, replica.ErrNotTxn},
		"a later kind":                {&raftpb.ConfChangeV2{Context: encode(replica.Txn{Kind: 99})}, replica.ErrHalt},
		"a later field":               {&raftpb.ConfChangeV2{Context: append(encode(replica.Txn{}), 15<<3, 1)}, replica.ErrHalt},
		"a later type of replica":     {&raftpb.ConfChangeV2{Context: encode(replica.Txn{Next: laterType})}, replica.ErrHalt},
	} {
		data, err := proto.Marshal(c.cc)
		if err == nil {
			_, err = replica.DecodeTxn(&raftpb.Entry{Type: raftpb.EntryConfChangeV2.Enum(), Data: data})
		}
		if !errors.Is(err, c.want) || errors.Is(err, replica.ErrNotTxn) && errors.Is(err, replica.ErrHalt) {
			t.Errorf("%s: got %v, want %v", name, err, c.want)
		}
	}
}

func TestHaltThatIsReportedAsARejectionStopsTheReplica(t *testing.T) {
	withHost(t, func(t *testing.T, h *host) {
		state := h.Status().State
		_, err := state.Apply(replica.Txn{Kind: 99})
		h.AppliedTxn(firstIndex+1, firstTerm, state, err)
		if s := h.Status(); !errors.Is(s.Stopped, replica.ErrHalt) || s.Leading {
			t.Errorf("it goes on as %+v", s)
		}
	})
}
