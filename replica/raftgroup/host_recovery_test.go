package raftgroup_test

import (
	"bytes"
	"errors"
	"io"
	"slices"
	"testing"
	"time"

	"go.etcd.io/raft/v3/raftpb"
	"google.golang.org/protobuf/proto"

	"github.com/rangekit/rangekit/rangedesc"
	"github.com/rangekit/rangekit/replica"
	"github.com/rangekit/rangekit/replica/raftgroup"
	"github.com/rangekit/rangekit/replica/raftgroup/internal/record"
)

func TestUninitialisedReplicaKeepsItsVote(t *testing.T) {
	for name, then := range map[string]func(*testing.T, *solo){
		"restart":   func(*testing.T, *solo) {},
		"snapshot":  func(_ *testing.T, s *solo) { check(s.restore(snapshot(1, 10), "a")) },
		"bootstrap": func(t *testing.T, s *solo) { check(s.Bootstrap(t.Context(), 1, rangedesc.Span{}, votersOn(1, 2, 3))) },
	} {
		t.Run(name, func(t *testing.T) {
			withSolo(t, func(t *testing.T, s *solo) {
				if !s.grants(1, 2, 5) {
					t.Fatal("it did not vote")
				}
				then(t, s)
				s.crash()
				if s.grants(1, 3, 5) || !s.grants(1, 3, 6) {
					t.Error("it must refuse s3 in term 5, and only then")
				}
			})
		})
	}
}

func TestVoteIsNotSentUnlessItIsDurable(t *testing.T) {
	withSolo(t, func(t *testing.T, s *solo) {
		s.fail("WriteLog")
		if s.grants(1, 2, 5) {
			t.Error("it voted")
		}
		s.want(t, "", true)
	})
}

func TestRemovedReplicaNeverReturns(t *testing.T) {
	for name, remove := range map[string]func(*testing.T, *solo){
		"by proof":        func(_ *testing.T, s *solo) { s.prove() },
		"by Discard":      func(t *testing.T, s *solo) { check(s.Discard(t.Context(), descriptor(peer(2)))) },
		"by a successor":  func(_ *testing.T, s *solo) { s.grants(4, 2, 5) },
		"as it deletes":   func(_ *testing.T, s *solo) { s.fail("Delete"); s.prove(); s.grants(4, 2, 5); s.crash() },
		"after it halted": func(_ *testing.T, s *solo) { s.fail("Apply"); s.commit(11, raftgroup.Entry{}); s.prove() },
	} {
		t.Run(name, func(t *testing.T) {
			withSolo(t, func(t *testing.T, s *solo) {
				check(s.restore(snapshot(1, 10), "a"))
				s.commit(10, raftgroup.Entry{Data: []byte("b")})
				remove(t, s)
				for range 2 {
					check(s.Bootstrap(t.Context(), 1, rangedesc.Span{}, votersOn(1, 2, 3)))
					_, absent := s.Replica(1)
					if s.grants(1, 3, 5) || s.restore(snapshot(1, 20), "c") == nil || absent == nil || s.LogLen(1) > 0 {
						t.Error("it is back")
					}
					s.want(t, "", false)
					s.crash()
				}
				check(s.restore(snapshot(5, 30), "d"))
				s.want(t, "d", false)
			})
		})
	}
}

func TestReplicaStaysWithoutProof(t *testing.T) {
	withSolo(t, func(t *testing.T, s *solo) {
		check(s.restore(snapshot(1, 10), "a"))
		another := descriptor(peer(2))
		another.RangeID = 2
		for _, proof := range []rangedesc.Descriptor{descriptor(peer(1), peer(2)), another} {
			s.deliver(raftgroup.Message{From: peer(2), To: peer(1), Proof: &proof})
		}
		check(s.Bootstrap(t.Context(), 1, rangedesc.Span{}, votersOn(2, 1))) // That would be replica 2.
		check(s.Bootstrap(t.Context(), 1, rangedesc.Span{}, votersOn(1)))
		s.want(t, "a", false)
		if got := must(s.Replica(1)).Status().Desc; got.Generation != 9 {
			t.Errorf("it has %v", got)
		}
	})
}

func TestCrashInMidRestore(t *testing.T) {
	for name, test := range map[string]struct {
		fault func(*solo)
		data  string
		last  uint64
	}{
		"before the data": {func(s *solo) { s.fail("Restore") }, "ab", 11},
		"after the data":  {(*solo).failAfterRestore, "c", 20},
	} {
		t.Run(name, func(t *testing.T) {
			withSolo(t, func(t *testing.T, s *solo) {
				check(s.restore(snapshot(1, 10), "a"))
				s.commit(10, raftgroup.Entry{Data: []byte("b")})
				test.fault(s)
				wantClass(t, s.restore(snapshot(1, 20), "c"), errDisk)
				s.crash()
				s.want(t, test.data, false)
				s.commit(test.last, raftgroup.Entry{Data: []byte("d")})
				s.crash()
				s.want(t, test.data+"d", false)
			})
		})
	}
}

func TestSnapshotBringsTheSendersTerm(t *testing.T) {
	withSolo(t, func(t *testing.T, s *solo) {
		later := snapshot(1, 10)
		later.Term = 7
		s.failAfterRestore()
		wantClass(t, s.restore(later, "a"), errDisk)
		s.crash()
		if s.grants(1, 3, 6) {
			t.Error("it voted in an earlier term")
		}
	})
}

func TestSnapshotThatTheLogReachesIsNotRestored(t *testing.T) {
	withSolo(t, func(t *testing.T, s *solo) {
		check(s.restore(snapshot(1, 10), "a"))
		s.commit(10, raftgroup.Entry{Data: []byte("b")})
		check(s.restore(snapshot(1, 10), "a"))
		s.want(t, "ab", false)
	})
}

func TestBadSnapshotChangesNothing(t *testing.T) {
	altered := func(alter func(*record.Snapshot)) []byte {
		s := snapshot(1, 20)
		alter(s)
		return streamOf(s, "b")
	}
	whole := streamOf(snapshot(1, 20), "b")
	for name, stream := range map[string][]byte{
		"empty":             nil,
		"without its end":   whole[:len(whole)-8],
		"damaged":           bytes.Replace(whole, []byte(`"Yg=="`), []byte(`"Yw=="`), 1),
		"stale":             altered(func(s *record.Snapshot) { s.Term, s.Data.Last.Term = 4, 4 }),
		"after a split":     altered(func(s *record.Snapshot) { s.Data.State.Desc.Span.End = []byte("m") }),
		"in a merge":        altered(func(s *record.Snapshot) { s.Data.State.FrozenBy = 1 }),
		"for a stranger":    altered(func(s *record.Snapshot) { s.To.ReplicaID = 5 }),
		"with a huge frame": altered(func(s *record.Snapshot) { s.Data.State.Decided = make([]replica.OpID, 1<<18) }),
		"for s3":            altered(func(s *record.Snapshot) { s.To = peer(3) }),
	} {
		t.Run(name, func(t *testing.T) {
			withSolo(t, func(t *testing.T, s *solo) {
				check(s.restore(snapshot(1, 10), "a"))
				if s.ReceiveSnapshot(t.Context(), bytes.NewReader(stream)) == nil {
					t.Error("it was taken")
				}
				s.commit(10, raftgroup.Entry{Data: []byte("c")})
				s.want(t, "ac", false)
			})
		})
	}
}

func TestLargeSnapshotArrivesWhole(t *testing.T) {
	withSolo(t, func(t *testing.T, s *solo) {
		data := string(bytes.Repeat([]byte("0123456789"), 200<<10))
		check(s.restore(snapshot(1, 10), data))
		if s.data() != data {
			t.Errorf("it has %d of %d bytes", len(s.data()), len(data))
		}
	})
}

func TestStorageThatHidesAFailedStreamHalts(t *testing.T) {
	withSolo(t, func(t *testing.T, s *solo) {
		s.fail("hide error")
		stream := streamOf(snapshot(1, 10), "a")
		wantClass(t, s.ReceiveSnapshot(t.Context(), bytes.NewReader(stream[:len(stream)-9])), replica.ErrHalt)
	})
}

func TestSilentSnapshotFreesItsReplica(t *testing.T) {
	for name, free := range map[string]func(*testing.T, *solo){
		"in time": func(t *testing.T, s *solo) {
			time.Sleep(13 * time.Second) // For the stream to time out, and then its sender as the leader.
			if !s.grants(1, 3, 6) {
				t.Error("it still cannot vote")
			}
		},
		"on Close": func(t *testing.T, s *solo) {
			start := time.Now()
			s.Close()
			if took := time.Since(start); took > 0 {
				t.Errorf("it took %v", took)
			}
		},
	} {
		t.Run(name, func(t *testing.T) {
			withSolo(t, func(t *testing.T, s *solo) {
				stream := streamOf(snapshot(1, 10), "a")
				rest, sender := io.Pipe()
				result := inBackground(func() error {
					return s.ReceiveSnapshot(t.Context(), io.MultiReader(bytes.NewReader(stream[:len(stream)-8]), rest))
				})
				free(t, s)
				check(sender.Close())
				if <-result == nil {
					t.Error("it was taken")
				}
			})
		})
	}
}

func TestSplitInTheLogHalts(t *testing.T) {
	withSolo(t, func(t *testing.T, s *solo) {
		check(s.restore(snapshot(1, 10), "a"))
		split := replica.Txn{Kind: replica.Split, Generation: 9, Keys: [][]byte{[]byte("m")}, RangeIDs: []rangedesc.RangeID{2}}
		change := &raftpb.ConfChangeV2{Context: must(split.Marshal())}
		s.commit(10, raftgroup.Entry{Conf: true, Data: must(proto.Marshal(change))})
		s.want(t, "a", true)
		if got := must(s.Replica(1)).Status().Desc; got.Generation != 9 {
			t.Errorf("it applied it: %v", got)
		}
	})
}

func TestReplicaWhoseStorageLostAWriteHalts(t *testing.T) {
	setLog := func(s *solo, record []byte, drop ...uint64) {
		check(s.WriteLog(raftgroup.LogWrite{Range: 1, Record: record, Drop: drop}))
	}
	setData := func(s *solo, record []byte) {
		must(s.Apply(raftgroup.Batch{Desc: descriptor(), Record: record, Sync: true}))
	}
	for name, damage := range map[string]func(s *solo, old, now raftgroup.Records){
		"the log":              func(s *solo, _, _ raftgroup.Records) { setLog(s, nil) },
		"the log's end":        func(s *solo, old, _ raftgroup.Records) { setLog(s, old.Log) },
		"an entry":             func(s *solo, _, now raftgroup.Records) { setLog(s, now.Log, 14) },
		"the data":             func(s *solo, _, _ raftgroup.Records) { setData(s, nil) },
		"the data's end":       func(s *solo, old, _ raftgroup.Records) { setData(s, old.Data) },
		"another's data":       func(s *solo, _, _ raftgroup.Records) { setData(s, record.Encode(&snapshot(4, 11).Data)) },
		"a later version's":    func(s *solo, _, now raftgroup.Records) { setLog(s, slices.Concat(now.Log, []byte{15 << 3, 1})) },
		"a record of nonsense": func(s *solo, _, _ raftgroup.Records) { setLog(s, []byte("nonsense")) },
	} {
		t.Run(name, func(t *testing.T) {
			withSolo(t, func(t *testing.T, s *solo) {
				check(s.Bootstrap(t.Context(), 2, rangedesc.Span{}, votersOn(1)))
				check(s.restore(snapshot(1, 10), "a"))
				old := must(s.Load())[1]
				s.commit(10, raftgroup.Entry{})
				check(s.TruncateLog(t.Context(), 1))
				s.commit(11, raftgroup.Entry{})
				s.commit(12, raftgroup.Entry{})
				s.append(5, 13, "x")
				s.Close()
				damage(s, old, must(s.Load())[1])
				s.open()
				if !errors.Is(s.Trouble()[1], replica.ErrHalt) || s.grants(1, 3, 9) {
					t.Errorf("it runs, with the trouble %v", s.Trouble())
				}
				must(s.Propose(t.Context(), 2, []byte("x")))
			})
		})
	}
}

func TestOverwrittenEntryStaysOverwritten(t *testing.T) {
	withSolo(t, func(t *testing.T, s *solo) {
		check(s.restore(snapshot(1, 10), "a"))
		s.append(5, 10, "x", "y")
		s.append(6, 10, "b")
		s.crash()
		s.deliver(raftgroup.Message{Type: int32(raftpb.MsgHeartbeat), From: peer(2), To: peer(1), Term: 6, Commit: 11})
		s.want(t, "ab", false)
		if n := s.LogLen(1); n != 1 {
			t.Errorf("it keeps %d entries", n)
		}
	})
}

// In one round, a replica hears of a new leader, is replaced, and is sent a command.
func TestRemovalInTheMiddleOfARound(t *testing.T) {
	withSolo(t, func(t *testing.T, s *solo) {
		check(s.Bootstrap(t.Context(), 1, rangedesc.Span{}, votersOn(1, 2, 3)))
		r := must(s.Replica(1))
		release := s.hold("WriteLog")
		s.grants(1, 2, 5)
		s.deliver(raftgroup.Message{Type: int32(raftpb.MsgHeartbeat), From: peer(2), To: peer(1), Term: 6})
		s.grants(4, 2, 7)
		result := inBackground(func() error {
			_, err := s.Propose(t.Context(), 1, []byte("x"))
			return err
		})
		release()
		wantClass(t, <-result, replica.ErrNotLeader)
		if term := r.Status().Term; term != 6 {
			t.Errorf("it stopped in term %d", term)
		}
	})
}
