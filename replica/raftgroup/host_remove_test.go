package raftgroup_test

import (
	"testing"

	"github.com/rangekit/rangekit/learner"
	"github.com/rangekit/rangekit/replica"
	"github.com/rangekit/rangekit/replica/raftgroup"
)

// Its driver never learns of the data, since the log fails first.
func TestReplicaThatHaltedInItsFirstSnapshotIsDeletedWhole(t *testing.T) {
	withSolo(t, func(t *testing.T, s *solo) {
		s.failAfterRestore()
		wantClass(t, s.restore(snapshot(1, 10), "a"), errDisk)
		s.faults.Clear()
		s.grants(4, 2, 5)
		s.crash()
		s.want(t, "", false)
	})
}

// withUnloadable runs a test on replica 4 of s1, whose records have been altered.
func withUnloadable(t *testing.T, damage func(*raftgroup.Records), test func(*testing.T, *solo)) {
	withSolo(t, func(t *testing.T, s *solo) {
		check(s.restore(snapshot(4, 10), "a"))
		s.Close()
		s.alterRecords(damage)
		s.open()
		s.want(t, "a", true)
		test(t, s)
	})
}

func TestUnloadableReplicaIsDeletedOnlyWithProof(t *testing.T) {
	proof := descriptor(peer(2), peer(3))
	earlier := proof
	earlier.NextReplicaID = 4
	for damaged, damage := range map[string]func(*raftgroup.Records){
		"no log":        func(r *raftgroup.Records) { r.Log = nil },
		"no data":       func(r *raftgroup.Records) { r.Data = nil },
		"nonsense log":  func(r *raftgroup.Records) { r.Log = []byte("nonsense") },
		"nonsense data": func(r *raftgroup.Records) { r.Data = []byte("nonsense") },
	} {
		for name, test := range map[string]struct {
			remove func(*testing.T, *solo)
			data   string
		}{
			"by proof":       {func(_ *testing.T, s *solo) { s.deliver(raftgroup.Message{From: peer(2), To: onS1(4), Proof: &proof}) }, ""},
			"by Discard":     {func(t *testing.T, s *solo) { wantClass(t, s.Discard(t.Context(), proof), nil) }, ""},
			"by a successor": {func(t *testing.T, s *solo) { wantClass(t, s.restore(snapshot(5, 20), "b"), nil) }, "b"},
		} {
			t.Run(damaged+"/"+name, func(t *testing.T) {
				withUnloadable(t, damage, func(t *testing.T, s *solo) {
					wantClass(t, s.Discard(t.Context(), earlier), replica.ErrHalt)
					if s.restore(snapshot(4, 20), "b") == nil {
						t.Error("it started again, without its vote")
					}
					s.want(t, "a", true)
					test.remove(t, s)
					for range 2 {
						s.want(t, test.data, false)
						if s.grants(4, 3, 9) {
							t.Error("it is back")
						}
						s.crash()
					}
				})
			})
		}
	}
}

func TestUnloadableReplicaIsReplacedByItsRange(t *testing.T) {
	withCluster(t, func(t *testing.T, c *cluster) {
		must(c.r.Propose(t.Context(), []byte("a")))
		c.Kill(3)
		must(learner.Relocate(t.Context(), c.r.Replica(1), nil, votersOn(1, 2, 4), learner.Options{}))
		c.disks[3].alterRecords(func(r *raftgroup.Records) { r.Data = []byte("nonsense") })
		check(c.Restart(3))
		_, err := learner.Relocate(t.Context(), c.r.Replica(1), nil, votersOn(1, 2, 3), learner.Options{})
		wantClass(t, err, nil)
		wantClass(t, c.Host(3).Trouble()[1], nil)
	})
}

func TestFailedDeletionCanBeTriedAgain(t *testing.T) {
	withSolo(t, func(t *testing.T, s *solo) {
		check(s.restore(snapshot(1, 10), "a"))
		s.fail("Delete")
		s.prove()
		s.faults.Clear()
		wantClass(t, s.Discard(t.Context(), descriptor(peer(2))), nil)
		s.want(t, "", false)
	})
}

func TestUnidentifiedReplicaIsDeletedOnlyByForce(t *testing.T) {
	nonsense := func(r *raftgroup.Records) { *r = raftgroup.Records{Log: []byte("nonsense"), Data: []byte("nonsense")} }
	withUnloadable(t, nonsense, func(t *testing.T, s *solo) {
		current := descriptor(peer(2), peer(3))
		wantClass(t, s.Discard(t.Context(), current), replica.ErrHalt)
		wantClass(t, s.ForceDiscard(t.Context(), descriptor(onS1(4), peer(2))), replica.ErrInvalidChange)
		if s.restore(snapshot(5, 20), "b") == nil {
			t.Error("it started a replica that may be the damaged one")
		}
		s.want(t, "a", true)

		wantClass(t, s.ForceDiscard(t.Context(), current), nil)
		s.crash()
		s.want(t, "", false)
		if s.grants(5, 3, 9) || !s.grants(6, 3, 9) {
			t.Error("its tombstone must cover the IDs that the range has used, and only those")
		}
	})
}

func TestForceDiscardSparesWhatItCanTellIsNotRemoved(t *testing.T) {
	earlier := descriptor(peer(2), peer(3))
	earlier.NextReplicaID = 4
	withUnloadable(t, func(r *raftgroup.Records) { r.Log = nil }, func(t *testing.T, s *solo) {
		wantClass(t, s.ForceDiscard(t.Context(), earlier), replica.ErrHalt)
		s.want(t, "a", true)
	})
	withSolo(t, func(t *testing.T, s *solo) {
		check(s.restore(snapshot(1, 10), "a"))
		check(s.ForceDiscard(t.Context(), earlier))
		s.want(t, "a", false)
	})
}
