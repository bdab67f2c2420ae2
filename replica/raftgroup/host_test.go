package raftgroup_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"runtime"
	"strconv"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"go.etcd.io/raft/v3/raftpb"

	"github.com/rangekit/rangekit/learner"
	"github.com/rangekit/rangekit/rangedesc"
	"github.com/rangekit/rangekit/replica"
	"github.com/rangekit/rangekit/replica/raftgroup"
	"github.com/rangekit/rangekit/replica/raftgroup/grouptest"
	"github.com/rangekit/rangekit/scatter"
)

func TestWholeHostIsUnder100Lines(t *testing.T) {
	if lines := bytes.Count(must(os.ReadFile("example_test.go")), []byte("\n")); lines >= 100 {
		t.Errorf("the example has %d lines", lines)
	}
}

func TestEachProposalGetsItsOwnResult(t *testing.T) {
	withCluster(t, func(t *testing.T, c *cluster) {
		release := c.disks[1].hold("WriteLog") // So that they share a batch.
		var results []<-chan error
		for i := range 20 {
			results = append(results, inBackground(func() error {
				result := must(c.r.Propose(t.Context(), []byte{byte(i)}))
				if place := must(strconv.Atoi(string(result))); c.disks[1].data()[place-1] != byte(i) {
					return fmt.Errorf("command %d got the result %d", i, place)
				}
				return nil
			}))
		}
		release()
		for _, result := range results {
			wantClass(t, <-result, nil)
		}
	})
}

func TestProposeSaysWhereToGo(t *testing.T) {
	withCluster(t, func(t *testing.T, c *cluster) {
		defer c.disks[2].hold("Apply")() // A follower that is stuck still answers.
		must(c.r.Propose(t.Context(), []byte("x")))
		time.Sleep(time.Second)
		for store, want := range map[rangedesc.StoreID]rangedesc.StoreID{2: 1, 3: 1, 4: 0} {
			_, err := c.Host(store).Propose(t.Context(), 1, []byte("x"))
			wantClass(t, err, replica.ErrNotLeader)
			if hint, known := raftgroup.LeaderHint(err); hint != want || known != (want != 0) {
				t.Errorf("%v named %v", store, hint)
			}
		}
	})
}

func TestProposalsFateIsToldTruly(t *testing.T) {
	depose := func(c *cluster) {
		c.Isolate(1)
		c.r.Elect(2)
	}
	for name, test := range map[string]struct {
		lost    raftpb.MessageType
		then    func(*cluster)
		want    error
		applied bool
	}{
		"overwritten":           {raftpb.MsgApp, depose, replica.ErrNotLeader, false},
		"inherited":             {raftpb.MsgAppResp, depose, nil, true},
		"inherited in snapshot": {raftpb.MsgAppResp, func(c *cluster) { depose(c); c.r.Truncate() }, replica.ErrAmbiguous, true},
		"too late":              {raftpb.MsgAppResp, func(*cluster) { time.Sleep(time.Minute) }, replica.ErrAmbiguous, true},
		"closed":                {raftpb.MsgAppResp, func(c *cluster) { c.Kill(1); depose(c) }, replica.ErrAmbiguous, true},
	} {
		t.Run(name, func(t *testing.T) {
			withCluster(t, func(t *testing.T, c *cluster) {
				for _, store := range []rangedesc.StoreID{2, 3} {
					from, to := store, rangedesc.StoreID(1)
					if test.lost == raftpb.MsgApp {
						from, to = to, from
					}
					c.Lose(grouptest.OfType(test.lost, from, to))
				}
				result := c.propose(context.Background(), "x")
				test.then(c)
				c.Heal()
				time.Sleep(time.Second)
				if len(result) == 0 {
					t.Error("it has no answer yet")
				}
				wantClass(t, <-result, test.want)
				if applied := c.disks[2].data() == "x"; applied != test.applied {
					t.Errorf("applied: %v", applied)
				}
			})
		})
	}
}

func TestProposalGetsNoOtherCommandsResult(t *testing.T) {
	withCluster(t, func(t *testing.T, c *cluster) {
		c.Isolate(1)
		first, second := c.propose(t.Context(), "a"), c.propose(t.Context(), "b")
		c.r.Elect(2)
		must(c.r.Propose(t.Context(), []byte("c"))) // At the index of the second.
		c.Heal()
		wantClass(t, <-first, replica.ErrNotLeader)
		wantClass(t, <-second, replica.ErrNotLeader)
	})
}

func TestUncommittedCommandsAreBounded(t *testing.T) {
	withCluster(t, func(t *testing.T, c *cluster) {
		c.Lose(grouptest.OfType(raftpb.MsgAppResp, 0, 0))
		c.Isolate(3)
		largest := strings.Repeat("x", raftgroup.MaxCommandBytes)
		ctx, cancel := context.WithCancel(t.Context())
		first, second, third := c.propose(ctx, largest), c.propose(ctx, largest), c.propose(ctx, "x")
		cancel()
		wantClass(t, <-first, replica.ErrAmbiguous)
		wantClass(t, <-second, replica.ErrAmbiguous)
		if err := <-third; errors.Is(err, replica.ErrAmbiguous) {
			t.Errorf("it entered the log: %v", err)
		}
	})
}

func TestReplicaHaltsRatherThanLoseItsDriversWork(t *testing.T) {
	withSolo(t, func(t *testing.T, s *solo) {
		check(s.Bootstrap(t.Context(), 1, rangedesc.Span{}, votersOn(1)))
		owner := must(must(s.Replica(1)).Acquire(t.Context(), replica.Op{}))
		release := s.hold("WriteLog")
		inBackground(func() error { return s.TruncateLog(t.Context(), 1) })
		ctx, cancel := context.WithCancel(t.Context())
		cancel()
		for range 20000 {
			_, _ = owner.Group().Progress(ctx, false)
		}
		release()
		s.want(t, "", true)
	})
}

func TestProposalThatGaveUpInTheQueueIsNeverApplied(t *testing.T) {
	withCluster(t, func(t *testing.T, c *cluster) {
		release := c.disks[1].hold("WriteLog")
		first := c.propose(t.Context(), "a")
		ctx, cancel := context.WithCancel(t.Context())
		second := c.propose(ctx, "b")
		cancel()
		if err := <-second; !errors.Is(err, context.Canceled) || errors.Is(err, replica.ErrAmbiguous) {
			t.Errorf("got %v", err)
		}
		release()
		check(errors.Join(<-first, <-c.propose(t.Context(), "c")))
		if got := c.disks[1].data(); got != "ac" {
			t.Errorf("it applied %q", got)
		}
	})
}

func TestProposalWaitsOutAHandOverOrAFirstCommit(t *testing.T) {
	withCluster(t, func(t *testing.T, c *cluster) {
		c.Lose(grouptest.OfType(raftpb.MsgTimeoutNow, 0, 0))
		transfer := inBackground(func() error { return learner.TransferLeader(t.Context(), c.r.Replica(1), 2, learner.Options{}) })
		wantClass(t, <-c.propose(t.Context(), "a"), nil)
		wantClass(t, <-transfer, replica.ErrUnsafeChange)

		c.Lose(grouptest.OfType(raftpb.MsgAppResp, 0, 0))
		check(c.Restart(1))
		c.r.Elect(1)
		result := c.propose(t.Context(), "b")
		c.Heal()
		wantClass(t, <-result, nil)
	})
}

func TestDeposedLeaderServesNoRead(t *testing.T) {
	withCluster(t, func(t *testing.T, c *cluster) {
		c.Isolate(1)
		c.r.Elect(2)
		must(c.r.Propose(t.Context(), []byte("x")))
		wantClass(t, c.Host(1).Read(t.Context(), 1, func() error { return errors.New("stale") }), replica.ErrNotLeader)
		wantClass(t, c.Host(2).Read(t.Context(), 1, func() error { return errDisk }), errDisk)
	})
}

// Raft hands over 16 MiB at a time, so large commands that commit together are applied one by one.
func TestReadWaitsForWhatIsCommittedToBeApplied(t *testing.T) {
	withSolo(t, func(t *testing.T, s *solo) {
		check(s.Bootstrap(t.Context(), 1, rangedesc.Span{}, votersOn(1)))
		release := s.hold("WriteLog")
		inBackground(func() error { return s.TruncateLog(t.Context(), 1) })
		for range 3 {
			inBackground(func() error {
				_, err := s.Propose(t.Context(), 1, make([]byte, 9<<20))
				return err
			})
		}
		permits := make(chan struct{})
		s.on("Apply", func() error {
			<-permits
			return nil
		})
		release()
		synctest.Wait()

		var seen int
		result := inBackground(func() error {
			return s.Read(t.Context(), 1, func() error {
				seen = len(s.Commands(1))
				return nil
			})
		})
		for range 3 {
			permits <- struct{}{}
			synctest.Wait()
		}
		wantClass(t, <-result, nil)
		if seen != 3 {
			t.Errorf("it saw %d of the 3 commands", seen)
		}
	})
}

func TestReadOutlastsALostProbe(t *testing.T) {
	withCluster(t, func(t *testing.T, c *cluster) {
		c.Lose(func(m *raftgroup.Message) bool { return m.Probe != 0 })
		result := inBackground(func() error { return c.Host(1).Read(t.Context(), 1, func() error { return nil }) })
		c.Heal()
		wantClass(t, <-result, nil)
	})
}

func TestReadOfAReplicaThatIsDeletedMeanwhileFails(t *testing.T) {
	withCluster(t, func(t *testing.T, c *cluster) {
		err := c.Host(1).Read(t.Context(), 1, func() error {
			must(learner.Relocate(t.Context(), c.r.Replica(1), nil, votersOn(2, 3), learner.Options{}))
			return nil
		})
		wantClass(t, err, replica.ErrNotLeader)
	})
}

func TestOneRangesStorageDoesNotStopAnother(t *testing.T) {
	for _, method := range []string{"WriteLog", "Apply", "Snapshot", "Restore", "Delete"} {
		for _, fails := range []bool{false, true} {
			t.Run(fmt.Sprint(method, "/fails=", fails), func(t *testing.T) {
				withCluster(t, func(t *testing.T, c *cluster) {
					other := must(c.AddRange(rangedesc.Prefix([]byte("b")), votersOn(1, 2, 3)))
					store := map[string]rangedesc.StoreID{"WriteLog": 1, "Apply": 1, "Snapshot": 1, "Restore": 4, "Delete": 3}[method]
					release := c.disks[store].hold(method)
					defer release()
					if fails {
						c.disks[store].fail(method)
					}
					var halted error
					moved := inBackground(func() error {
						_, err := learner.Relocate(t.Context(), c.r.Replica(1), nil, votersOn(1, 2, 4), learner.Options{
							OnStep: func(context.Context, string) { halted = errors.Join(halted, c.Host(store).Trouble()[1]) }})
						return err
					})
					time.Sleep(5 * time.Second)
					must(other.Propose(t.Context(), []byte("x")))
					must(learner.Relocate(t.Context(), other.Replica(1), nil, votersOn(4, 1, 2), learner.Options{}))
					release()
					t.Log("range 1's move:", <-moved)
					trouble := c.Host(store).Trouble()
					halted = errors.Join(halted, trouble[1])
					want := fails && method != "Snapshot"
					if errors.Is(halted, replica.ErrHalt) != want || errors.Is(halted, errDisk) != want || trouble[2] != nil {
						t.Errorf("range 1 has the trouble %v, and range 2 has %v", halted, trouble[2])
					}
				})
			})
		}
	}
}

func TestWrongCountOfResultsHalts(t *testing.T) {
	withCluster(t, func(t *testing.T, c *cluster) {
		c.disks[1].fail("extra result")
		start := time.Now()
		wantClass(t, <-c.propose(t.Context(), "x"), replica.ErrAmbiguous)
		wantClass(t, c.Host(1).Trouble()[1], replica.ErrHalt)
		wantClass(t, <-c.propose(t.Context(), "x"), replica.ErrNotLeader)
		if took := time.Since(start); took > 0 {
			t.Errorf("its callers waited %v", took)
		}
	})
}

func TestLogIsTruncatedOnlyOnceTheDataIsDurable(t *testing.T) {
	withCluster(t, func(t *testing.T, c *cluster) {
		c.Kill(3)
		for range 50 {
			must(c.r.Propose(t.Context(), []byte("0123456789")))
		}
		time.Sleep(time.Second)
		for store := rangedesc.StoreID(1); store <= 3; store++ {
			if n := c.disks[store].LogLen(1); n >= 8 {
				t.Errorf("%v keeps %d entries", store, n)
			}
			c.Kill(store)
			c.disks[store].CutPower()
			check(c.Restart(store))
		}
		c.r.Elect(2)
		time.Sleep(time.Second)
		for store := rangedesc.StoreID(1); store <= 3; store++ {
			if got := c.disks[store].data(); got != strings.Repeat("0123456789", 50) {
				t.Errorf("%v has %d bytes: %v", store, len(got), c.Host(store).Trouble())
			}
		}
	})
}

func TestTruncateLogSparesALearner(t *testing.T) {
	withCluster(t, func(t *testing.T, c *cluster) {
		c.Hold(grouptest.Snapshot(4))
		moved := inBackground(func() error {
			_, err := scatter.Run(t.Context(), c, c.Ranges(), func(scatter.Range, []rangedesc.StoreID) (rangedesc.Placement, error) {
				return votersOn(1, 2, 4), nil
			}, scatter.Options{MaxAttempts: 1})
			return err
		})
		must(c.r.Propose(t.Context(), []byte("x")))
		wantClass(t, c.Host(1).TruncateLog(t.Context(), 1), replica.ErrBusy)
		c.Release(grouptest.Snapshot(4))
		wantClass(t, <-moved, nil)
	})
}

func TestRecipientsErrorIsNotTakenForTheLeaders(t *testing.T) {
	withCluster(t, func(t *testing.T, c *cluster) {
		c.Fail(grouptest.Snapshot(4), replica.ErrNotLeader) // As a closed Host's is.
		_, err := learner.Relocate(t.Context(), c.r.Replica(1), nil, votersOn(1, 2, 4), learner.Options{})
		wantClass(t, err, replica.ErrSnapshotFailed)
	})
}

func TestHostRefusesToSplit(t *testing.T) {
	withCluster(t, func(t *testing.T, c *cluster) {
		_, err := learner.Own(t.Context(), c.r.Replica(1), learner.Options{}, func(ctx context.Context, o *replica.Owner) error {
			return o.Commit(ctx, replica.Txn{Kind: replica.Split, Generation: 1, Keys: [][]byte{[]byte("ab")}, RangeIDs: []rangedesc.RangeID{2}})
		})
		wantClass(t, err, replica.ErrInvalidChange)
		wantClass(t, c.r.Replica(1).Commit(t.Context(), replica.Txn{Kind: replica.Freeze, Generation: 1, MergeID: 1}), replica.ErrInvalidChange)
		wantClass(t, <-c.propose(t.Context(), "x"), nil)
	})
}

func TestSlowStoreDelaysOnlyItsOwnMessages(t *testing.T) {
	withSolo(t, func(t *testing.T, s *solo) {
		s.deaf = 2
		if s.grants(1, 2, 5) || !s.grants(1, 3, 6) {
			t.Error("s3 did not get its answer")
		}
	})
}

func TestQueuesAreBounded(t *testing.T) {
	withSolo(t, func(t *testing.T, s *solo) {
		check(s.Bootstrap(t.Context(), 1, rangedesc.Span{}, votersOn(1)))
		defer s.hold("WriteLog")()
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		_, err := s.Propose(ctx, 1, []byte("x"))
		wantClass(t, err, replica.ErrAmbiguous)

		heartbeat := must((&raftgroup.Message{Range: 1, From: peer(2), To: peer(1), Type: int32(raftpb.MsgHeartbeat), Term: 1}).Marshal())
		for range 20000 {
			err = s.Receive(heartbeat)
		}
		wantClass(t, err, replica.ErrBusy)
	})
}

func TestInboxesShareOneBound(t *testing.T) {
	withSolo(t, func(t *testing.T, s *solo) {
		const mebibyte = 1 << 20
		// fill returns how many appends of a mebibyte a range takes, one at a time.
		fill := func(id rangedesc.RangeID, most int) (n int) {
			message := must((&raftgroup.Message{
				Range: id, From: peer(2), To: peer(1), Type: int32(raftpb.MsgApp), Term: 5, LogTerm: 5, Index: 10,
				Entries: []raftgroup.Entry{{Term: 5, Data: make([]byte, mebibyte)}},
			}).Marshal())
			for n < most && s.Receive(message) == nil {
				n++
				synctest.Wait()
			}
			return n
		}
		s.everyRange = true
		release := s.hold("WriteLog")
		defer release()
		var total int
		for id := rangedesc.RangeID(2); id <= 7; id++ {
			n := fill(id, 100)
			if n == 0 {
				t.Errorf("%v was left no room", id)
			}
			total += n
		}
		if total > 256 {
			t.Errorf("the store holds %d MiB", total)
		}
		release()
		synctest.Wait()
		if n := fill(2, 100); n < 100 {
			t.Errorf("it took only %d MiB once the storage was free", n)
		}
	})
}

func TestHostRefusesBadInput(t *testing.T) {
	withSolo(t, func(t *testing.T, s *solo) {
		ctx := t.Context()
		check(s.Bootstrap(ctx, 1, rangedesc.Span{}, votersOn(1)))
		for _, command := range [][]byte{nil, make([]byte, raftgroup.MaxCommandBytes+1)} {
			_, err := s.Propose(ctx, 1, command)
			wantClass(t, err, raftgroup.ErrInvalidCommand)
		}
		for _, at := range []rangedesc.Placement{votersOn(), votersOn(2), votersOn(1, 1), votersOn(1, 9)} {
			wantClass(t, s.Bootstrap(ctx, 2, rangedesc.Span{}, at), replica.ErrInvalidChange)
		}
		wantClass(t, s.Discard(ctx, rangedesc.Descriptor{RangeID: 1, NextReplicaID: 9}), replica.ErrInvalidChange)
		for name, message := range map[string][]byte{
			"garbage":         []byte("garbage"),
			"a proposal":      must((&raftgroup.Message{Range: 1, From: peer(2), To: peer(1), Type: int32(raftpb.MsgProp), Term: 9}).Marshal()),
			"another store's": must((&raftgroup.Message{Range: 1, From: peer(2), To: peer(3), Type: int32(raftpb.MsgVote), Term: 9}).Marshal()),
		} {
			if s.Receive(message) == nil {
				t.Errorf("it took %s", name)
			}
		}
		synctest.Wait()
		s.Close()
		_, err := s.Propose(ctx, 1, []byte("x"))
		wantClass(t, err, replica.ErrNotLeader)

		for name, c := range map[string]raftgroup.HostConfig{
			"nothing":              {},
			"a negative retention": {Store: 1, Storage: &s.disk, Transport: s, Retention: raftgroup.Retention{MinBytes: -1}},
			"a negative limit":     {Store: 1, Storage: &s.disk, Transport: s, MaxSnapshots: -1},
			"another store's disk": {Store: 2, Storage: &s.disk, Transport: s},
		} {
			if host, err := raftgroup.Open(c); err == nil {
				host.Close()
				t.Errorf("it opened with %s", name)
			}
		}
	})
}

func TestRemovedReplicaLeavesNoGoroutine(t *testing.T) {
	withCluster(t, func(t *testing.T, c *cluster) {
		for _, move := range [][2]rangedesc.StoreID{{3, 4}, {4, 3}} {
			r := c.r.Replica(1)
			changes := []rangedesc.Change{{Type: rangedesc.RemoveVoter, StoreID: move[0]}, {Type: rangedesc.AddVoter, StoreID: move[1]}}
			must(learner.Change(t.Context(), r, r.Status().Desc, changes, learner.Options{}))
			synctest.Wait()
			stacks := make([]byte, 1<<20)
			stacks = stacks[:runtime.Stack(stacks, true)]
			if n := bytes.Count(stacks, []byte("raftgroup.(*worker).run(")); n != 3 {
				t.Errorf("three replicas have %d goroutines", n)
			}
			if bytes.Contains(stacks, []byte("raftgroup.(*Host).deliver(")) {
				t.Error("an empty outbox has a goroutine")
			}
		}
	})
}

func TestDiscardSaysIfTheReplicaIsStillThere(t *testing.T) {
	withCluster(t, func(t *testing.T, c *cluster) {
		c.Isolate(3)
		proof := must(learner.Relocate(t.Context(), c.r.Replica(1), nil, votersOn(1, 2, 4), learner.Options{}))
		c.disks[3].fail("Delete")
		wantClass(t, c.Host(3).Discard(t.Context(), proof), errDisk)
	})
}

func TestNilArgumentsAreErrors(t *testing.T) {
	withCluster(t, func(t *testing.T, c *cluster) {
		if c.Host(1).Read(t.Context(), 1, nil) == nil || raftgroup.Adopt(1, nil) == nil || c.Host(1).ReceiveSnapshot(t.Context(), nil) == nil {
			t.Error("one was accepted")
		}
	})
}
