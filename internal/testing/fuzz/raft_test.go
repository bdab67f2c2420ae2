package fuzz_test

import (
	"context"
	"errors"
	"log/slog"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"go.etcd.io/raft/v3/raftpb"

	"github.com/rangekit/rangekit/internal/base"
	"github.com/rangekit/rangekit/internal/storage/records"
	"github.com/rangekit/rangekit/internal/storage/store"
	"github.com/rangekit/rangekit/internal/testing/disktest"
	"github.com/rangekit/rangekit/internal/wire"
	"github.com/rangekit/rangekit/rangedesc"
	"github.com/rangekit/rangekit/replica"
	"github.com/rangekit/rangekit/replica/raftgroup"
)

// world is all that surrounds a store: its peers are live, and hear nothing.
type world struct{}

func (world) Send(*raftgroup.Message) {}
func (world) Flush()                  {}
func (world) Changed(*store.Range)    {}
func (world) Doubted(*store.Range)    {}

func (world) CleanUp(context.Context, *store.Range) error { return errors.New("it is left as it is") }

func (world) Snapshot(context.Context, rangedesc.NodeID) (wire.Stream, error) {
	return nil, errors.New("there is no network")
}

func (world) Store(rangedesc.StoreID) (replica.Store, uint64, bool) {
	return replica.Store{Live: true}, 1, true
}

// withStore runs s1, which has r1 [min, "m") and r2 ["m", "t"), in virtual time. The
// test fails if a replica halts, unless over an entry that is well formed but
// that the replica cannot apply: that may be a newer peer's, or its own disk's fault.
func withStore(t *testing.T, test func(*testing.T, *store.Store)) {
	synctest.Test(t, func(t *testing.T) {
		d := disktest.New(t)
		b := d.Batch()
		for _, desc := range []rangedesc.Descriptor{descriptor(1, "", "m"), descriptor(2, "m", "t")} {
			records.Create(d, b, replica.State{Desc: desc}, wire.Stats{}, raftgroup.HardState{Replica: 1}, wire.HistoryRecord{})
		}
		disktest.Check(t, d.Write(b, true))
		s, err := store.Open(store.Config{
			Disk: d, Ident: wire.Ident{Node: 1, Store: 1}, Machine: machine{}, Peers: world{}, Liveness: world{}, Watcher: world{}, Observer: world{},
			Logger: slog.New(slog.DiscardHandler),
			Events: base.Events{Halt: func(e base.HaltEvent) {
				if text := e.Err.Error(); !strings.Contains(text, "of unknown") && !strings.Contains(text, "upgrade this node") && !strings.Contains(text, "the frozen right side") {
					t.Error(e.Err)
				}
			}},
		})
		disktest.Check(t, err)
		s.Start()
		defer s.Wait()
		defer s.Stop()
		test(t, s)
		synctest.Sleep(300 * time.Millisecond)
		checkReplicas(t, d)
	})
}

// The store's ranges start at index 10 of term 5.
const term = 6

func message(kind raftpb.MessageType, m raftgroup.Message) raftgroup.Message {
	m.Range, m.From, m.To, m.Type = max(m.Range, 1), member(2), member(1), int32(kind)
	if m.Term == 0 {
		m.Term = term
	}
	return m
}

func appendAt(index, logTerm, commit uint64, data ...[]byte) raftgroup.Message {
	m := message(raftpb.MsgApp, raftgroup.Message{Index: index, LogTerm: logTerm, Commit: commit})
	for _, data := range data {
		m.Entries = append(m.Entries, raftgroup.Entry{Term: term, Data: data})
	}
	return m
}

func deliver(s *store.Store, messages ...raftgroup.Message) {
	s.Deliver(messages, 0)
	synctest.Wait()
}

// takeRole makes r1 a follower with entries that are not committed, a candidate,
// or a leader with a write and a read under way.
func takeRole(t *testing.T, s *store.Store, role uint8) {
	r := s.Find(nil)
	if role == 0 {
		deliver(s, appendAt(10, 5, 11, entries.corpus[:4]...))
		return
	}
	synctest.Sleep(2 * time.Second)
	deliver(s, message(raftpb.MsgPreVoteResp, raftgroup.Message{}))
	if r.Status().Term != term {
		t.Fatalf("it is no candidate: %+v", r.Status())
	} else if role == 1 {
		return
	}
	deliver(s, message(raftpb.MsgVoteResp, raftgroup.Message{}))
	if deliver(s, message(raftpb.MsgAppResp, raftgroup.Message{Index: 11})); !r.Status().Leading {
		t.Fatalf("it does not lead: %+v", r.Status())
	}
	go func() { _, _ = r.Write(t.Context(), &wire.Command{End: []byte("a")}) }()
	r.StartBarrier()
	synctest.Wait()
}

func raftCorpus() (corpus [][]byte) {
	read := []byte{1, 0, 0, 0, 0, 0, 0, 0}
	removed := descriptor(2, "m", "t")
	removed.Replicas = removed.Replicas[1:]
	replace := appendAt(11, term, 11, nil)
	replace.Term, replace.Entries[0].Term = term+1, term+1
	frames := [][]raftgroup.Message{
		{appendAt(10, 5, 12, entries.corpus[:2]...)},
		{appendAt(14, term, 15, entries.corpus[4])},
		{replace, message(raftpb.MsgHeartbeat, raftgroup.Message{Term: term + 1, Commit: 12})},
		{message(raftpb.MsgHeartbeat, raftgroup.Message{Commit: 14, Floor: 12, Sleep: 1, Context: read})},
		{message(raftpb.MsgHeartbeat, raftgroup.Message{Range: 9})},
		{message(raftpb.MsgHeartbeatResp, raftgroup.Message{Context: read})},
		{message(raftpb.MsgAppResp, raftgroup.Message{Index: 12})},
		{message(raftpb.MsgAppResp, raftgroup.Message{Index: 11, Reject: true, RejectHint: 10, LogTerm: 5})},
		{message(raftpb.MsgVote, raftgroup.Message{Term: term + 1, Index: 14, LogTerm: term, Conf: &raftgroup.EntryID{Index: 12, Term: term}})},
		{message(raftpb.MsgPreVote, raftgroup.Message{Term: term + 1, Index: 14, LogTerm: term})},
		{message(raftpb.MsgPreVoteResp, raftgroup.Message{Reject: true})},
		{
			message(raftpb.MsgVoteResp, raftgroup.Message{}), message(raftpb.MsgAppResp, raftgroup.Message{Index: 11}),
			message(raftpb.MsgHeartbeatResp, raftgroup.Message{Context: read}),
		},
		{message(raftpb.MsgTimeoutNow, raftgroup.Message{})},
		{message(0, raftgroup.Message{Range: 2, Proof: &removed})},
	}
	_, txns := txnStates()
	for _, story := range [][][]byte{txns[:3], txns[3:4], txns[4:6]} {
		m := appendAt(14, term, 20, story...)
		for i := range m.Entries {
			m.Entries[i].Conf = true
		}
		frames = append(frames, []raftgroup.Message{m})
	}
	for _, messages := range frames {
		corpus = append(corpus, wire.Encode(&wire.RaftFrame{Messages: messages}))
	}
	return corpus
}

var raftFrames = target{raftCorpus(), func(t *testing.T, setting uint8, inputs ...[]byte) {
	withStore(t, func(t *testing.T, s *store.Store) {
		takeRole(t, s, setting%3)
		for _, input := range inputs {
			if frame, err := wire.DecodeRaftFrame(slices.Clone(input)); err == nil {
				deliver(s, frame.Messages...)
			}
		}
	})
}}

func FuzzRaftFrames(f *testing.F)        { raftFrames.fuzz(f) }
func TestMutatedRaftFrames(t *testing.T) { raftFrames.seeded(t, 400, 8) }

// Each of these would halt the replica if it reached Raft, or the log. In some, an
// earlier message of the same frame makes it so.
func TestMalformedRaftMessagesAreDropped(t *testing.T) {
	replace := appendAt(11, term, 11, nil)
	replace.Term, replace.Entries[0].Term = term+1, term+1
	txn := appendAt(14, term, 15, []byte{0xff})
	txn.Entries[0].Conf = true
	for name, c := range map[string]struct {
		role  uint8
		frame []raftgroup.Message
	}{
		"an entry that is none":       {0, []raftgroup.Message{appendAt(14, term, 15, []byte{0xff})}},
		"a transaction that is none":  {0, []raftgroup.Message{txn}},
		"a commit past the end":       {0, []raftgroup.Message{message(raftpb.MsgHeartbeat, raftgroup.Message{Commit: 15})}},
		"a commit past the new end":   {0, []raftgroup.Message{replace, message(raftpb.MsgHeartbeat, raftgroup.Message{Term: term + 1, Commit: 14})}},
		"a proposal":                  {2, []raftgroup.Message{message(raftpb.MsgProp, raftgroup.Message{})}},
		"a short context":             {2, []raftgroup.Message{message(raftpb.MsgHeartbeatResp, raftgroup.Message{Context: []byte{1}})}},
		"a read that was never made":  {2, []raftgroup.Message{message(raftpb.MsgHeartbeatResp, raftgroup.Message{Context: []byte("87654321")})}},
		"a read, just after the vote": {1, []raftgroup.Message{message(raftpb.MsgVoteResp, raftgroup.Message{}), message(raftpb.MsgHeartbeatResp, raftgroup.Message{Context: []byte("87654321")})}},
	} {
		t.Run(name, func(t *testing.T) {
			withStore(t, func(t *testing.T, s *store.Store) {
				takeRole(t, s, c.role)
				second := c.frame[len(c.frame)-1] // Some do harm only from a quorum.
				second.From = member(3)
				deliver(s, append(c.frame, second)...)
			})
		})
	}
}

func (world) TenureChanged(_ *store.Range, _, _ *store.Tenure) {}

// WantsWrites is true, so that the keys of whatever is applied are collected too.
func (world) WantsWrites() bool { return true }

func (world) Wrote([]rangedesc.Span) {}
