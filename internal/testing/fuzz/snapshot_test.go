package fuzz_test

import (
	"encoding/binary"
	"errors"
	"io"
	"maps"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"go.etcd.io/raft/v3/raftpb"

	"github.com/rangekit/rangekit/internal/storage/apply"
	"github.com/rangekit/rangekit/internal/storage/keys"
	"github.com/rangekit/rangekit/internal/storage/store"
	"github.com/rangekit/rangekit/internal/testing/disktest"
	"github.com/rangekit/rangekit/internal/wire"
	"github.com/rangekit/rangekit/rangedesc"
	"github.com/rangekit/rangekit/replica"
	"github.com/rangekit/rangekit/replica/raftgroup"
)

// sender is a stream that has these frames, and then falls silent.
type sender struct {
	frames [][]byte
	last   wire.SnapshotReply
	closed chan struct{}
	once   sync.Once
}

func (s *sender) Close() { s.once.Do(func() { close(s.closed) }) }

func (s *sender) Send(frame []byte) error {
	s.last = wire.SnapshotReply{}
	return s.last.Unmarshal(frame)
}

func (s *sender) Recv() (frame []byte, _ error) {
	if len(s.frames) == 0 {
		<-s.closed
		return nil, io.EOF
	}
	frame, s.frames = s.frames[0], s.frames[1:]
	return frame, nil
}

// snapshotOf returns the header of a valid snapshot, with its data.
func snapshotOf(desc rangedesc.Descriptor, whole bool) *wire.SnapshotHeader {
	desc.Generation = 3
	h := &wire.SnapshotHeader{Range: desc.RangeID, From: member(2), To: member(1), Term: term, Timeout: time.Minute, Whole: whole}
	h.Image = wire.Image{
		State:   wire.Encode(&replica.State{Desc: desc, Decided: []replica.OpID{1}}),
		Applied: wire.Applied{Last: raftgroup.EntryID{Index: 20, Term: term}, History: 2, Cursor: keys.Receipt(desc.Span.Start, nil)},
		History: encode(&wire.HistoryRecord{Kind: "init"}, &wire.HistoryRecord{Seq: 1, Kind: "split"}),
		Record:  wire.Encode(&wire.Record{Version: 1}),
	}
	key := append(slices.Clone(desc.Span.Start), 'a')
	for _, pair := range [][2][]byte{
		{keys.Receipt(key, []byte("id")), wire.Encode(&wire.Receipt{Time: 1, Value: []byte("result")})},
		{keys.AppendData(nil, key), []byte("value")},
		{keys.AppendData(nil, append(key, 'b')), nil},
	} {
		h.Data = binary.AppendUvarint(binary.AppendUvarint(h.Data, uint64(len(pair[0]))), uint64(len(pair[1])))
		h.Data = slices.Concat(h.Data, pair[0], pair[1])
		h.Image.Applied.Stats = h.Image.Applied.Stats.Add(apply.Count(pair[0], len(pair[1])))
	}
	return h
}

// sendSnapshot streams h.Data unless h is whole, and checks that a refusal leaves
// the store's data alone. Once the snapshot is in, it has the replica use it.
func sendSnapshot(t *testing.T, s *store.Store, h *wire.SnapshotHeader) error {
	stream := &sender{closed: make(chan struct{})}
	if !h.Whole {
		stream.frames, h.Data = [][]byte{h.Data, nil}, nil
	}
	data := keys.Bounds{Start: keys.Receipts.Key()}
	before, ranges := disktest.Dump(t, s.Disk(), data), len(s.Ranges(rangedesc.Span{}))
	s.ReceiveSnapshot(stream, h)
	stream.Close()
	synctest.Wait()

	held, err := s.Holdings(t.Context())
	staged, listErr := s.Disk().FS.List(s.Disk().Staging())
	if err = errors.Join(err, listErr); err != nil || held.Snapshots > 0 || len(staged) > 0 {
		t.Fatalf("the snapshot left %+v and the files %q: %v", held, staged, err)
	}
	refusal := stream.last.Error.Err()
	if (refusal == nil) == (stream.last.Index == 0) {
		t.Fatalf("the last reply is %+v", stream.last)
	} else if refusal != nil {
		// Its descriptor can still prove that a replica is gone.
		if len(s.Ranges(rangedesc.Span{})) == ranges && !maps.Equal(before, disktest.Dump(t, s.Disk(), data)) {
			t.Fatalf("the snapshot changed the data, and gave %v", refusal)
		}
		return refusal
	}
	last := h.Image.Applied.Last
	deliver(s, raftgroup.Message{
		Range: h.Range, From: h.From, To: h.To, Type: int32(raftpb.MsgApp), Term: h.Term, Index: last.Index, LogTerm: last.Term, Commit: last.Index + 1,
		Entries: []raftgroup.Entry{{Term: h.Term, Data: wire.Encode(&wire.Entry{Sweep: true})}},
	})
	return nil
}

// snapshotCorpus has a new range, a narrower one, and one that has taken in its neighbour.
func snapshotCorpus() (all []*wire.SnapshotHeader) {
	for _, desc := range []rangedesc.Descriptor{descriptor(3, "t", ""), descriptor(2, "m", "p"), descriptor(1, "", "t")} {
		all = append(all, snapshotOf(desc, true), snapshotOf(desc, false))
	}
	return all
}

var snapshots = target{encode(snapshotCorpus()...), func(t *testing.T, _ uint8, inputs ...[]byte) {
	withStore(t, func(t *testing.T, s *store.Store) {
		for _, input := range inputs {
			// The node gives a store only what is addressed to it.
			if h := new(wire.SnapshotHeader); h.Unmarshal(slices.Clone(input)) == nil && h.To.StoreID == s.ID() {
				_ = sendSnapshot(t, s, h)
			}
		}
	})
}}

func FuzzSnapshots(f *testing.F)        { snapshots.fuzz(f) }
func TestMutatedSnapshots(t *testing.T) { snapshots.seeded(t, 300, 8) }

func TestSnapshotCorpusIsValid(t *testing.T) {
	for _, h := range snapshotCorpus() {
		withStore(t, func(t *testing.T, s *store.Store) { disktest.Check(t, sendSnapshot(t, s, h)) })
	}
}

func TestMalformedSnapshotsAreRefused(t *testing.T) {
	const receiptAt = 2 + 7 // After the lengths and the key.
	for name, spoil := range map[string]func(*wire.SnapshotHeader){
		"torn":                     func(h *wire.SnapshotHeader) { h.Data = h.Data[:len(h.Data)-1] },
		"short of its size":        func(h *wire.SnapshotHeader) { h.Image.Applied.Stats.Bytes++ },
		"another range's keys":     func(h *wire.SnapshotHeader) { h.Data = snapshotOf(descriptor(2, "m", "t"), true).Data },
		"a receipt that is none":   func(h *wire.SnapshotHeader) { h.Data[receiptAt] = 0xff },
		"a sweep of other keys":    func(h *wire.SnapshotHeader) { h.Image.Applied.Cursor = keys.Ident.Key() },
		"a history record twice":   func(h *wire.SnapshotHeader) { h.Image.History[1] = h.Image.History[0] },
		"a torn history record":    func(h *wire.SnapshotHeader) { h.Image.History[1] = h.Image.History[1][:5] },
		"a term beyond its sender": func(h *wire.SnapshotHeader) { h.Term-- },
	} {
		t.Run(name, func(t *testing.T) {
			withStore(t, func(t *testing.T, s *store.Store) {
				for _, whole := range []bool{true, false} {
					h := snapshotOf(descriptor(3, "t", ""), whole)
					if spoil(h); sendSnapshot(t, s, h) == nil {
						t.Fatalf("it was accepted, with whole=%v", whole)
					}
				}
			})
		})
	}
}
