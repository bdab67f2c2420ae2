package replica_test

import (
	"context"
	"sync/atomic"
	"testing"
	"testing/synctest"

	"go.etcd.io/raft/v3/raftpb"
	"google.golang.org/protobuf/proto"

	"github.com/rangekit/rangekit/rangedesc"
	"github.com/rangekit/rangekit/replica"
)

// The host's log starts with the leader's empty entry at this index and term.
const firstIndex, firstTerm = 10, 5

// host is a Group whose log the test plays by hand. Its replica, with ID 1, leads.
type host struct {
	replica.Group
	*replica.Replica
	t       *testing.T
	entries []*raftpb.Entry
	// proposed, if set, runs before Propose returns, and gives its error.
	proposed func() error
	// followers is what Progress reports. It must be set before that is called.
	followers atomic.Pointer[map[rangedesc.ReplicaID]replica.Follower]
}

func withHost(t *testing.T, test func(*testing.T, *host)) {
	synctest.Test(t, func(t *testing.T) {
		h := &host{t: t}
		h.Replica = replica.New(h, 1, whole())
		h.SetLeader(firstTerm, 1)
		h.Applied(firstIndex, firstTerm)
		test(t, h)
	})
}

func (h *host) Propose(_ context.Context, term uint64, cc *raftpb.ConfChangeV2) (uint64, error) {
	data, err := proto.Marshal(cc)
	index := uint64(firstIndex + 1 + len(h.entries))
	h.entries = append(h.entries, &raftpb.Entry{Index: &index, Term: &term, Data: data})
	if err == nil && h.proposed != nil {
		err = h.proposed()
	}
	return index, err
}

func (h *host) Progress(context.Context, bool) (replica.Progress, error) {
	return replica.Progress{Followers: *h.followers.Load()}, nil
}

func (h *host) Store(rangedesc.StoreID) (replica.Store, bool) { return replica.Store{Live: true}, true }

// last returns the latest transaction proposed, and what it does to the current state.
func (h *host) last() (replica.Txn, replica.State) {
	txn, err := replica.DecodeTxn(h.entries[len(h.entries)-1])
	if err != nil {
		h.t.Fatal(err)
	}
	effect, err := h.Status().Apply(txn)
	if err != nil {
		h.t.Fatal(err)
	}
	return txn, effect.State
}

func (h *host) applyLast() {
	entry := h.entries[len(h.entries)-1]
	_, state := h.last()
	h.AppliedTxn(entry.GetIndex(), entry.GetTerm(), state, nil)
}

func (h *host) own(op replica.Op) *replica.Owner {
	o, err := h.Acquire(h.t.Context(), op)
	if err != nil {
		h.t.Fatal(err)
	}
	return o
}

// call is a function running in the background.
type call struct {
	done chan struct{}
	err  error
}

// start returns once f has ended or is blocked.
func start(f func() error) *call {
	c := &call{done: make(chan struct{})}
	go func() {
		c.err = f()
		close(c.done)
	}()
	synctest.Wait()
	return c
}

// is checks that the call is "waiting", is "ok", or has failed with exactly these classes.
func (c *call) is(t *testing.T, want string) {
	t.Helper()
	synctest.Wait()
	got := "waiting"
	select {
	case <-c.done:
		got = classes(c.err)
	default:
	}
	if got != want {
		t.Fatalf("got %q (%v), want %q", got, c.err, want)
	}
}
