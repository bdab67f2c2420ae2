package raftgroup_test

import (
	"context"
	"io"
	"testing"
	"testing/synctest"
	"time"

	"github.com/rangekit/rangekit/learner"
	"github.com/rangekit/rangekit/rangedesc"
	"github.com/rangekit/rangekit/replica/raftgroup/grouptest"
)

// move starts to move a range that s1 leads.
func move(ctx context.Context, r *grouptest.Range, to ...rangedesc.StoreID) <-chan error {
	return inBackground(func() error {
		_, err := learner.Relocate(ctx, r.Replica(1), nil, votersOn(to...), learner.Options{})
		return err
	})
}

// stuckStream is a snapshot whose Read waits for its context.
type stuckStream struct {
	ctx    context.Context
	closed chan struct{}
}

func (s stuckStream) Read([]byte) (int, error) {
	select {
	case <-s.ctx.Done():
	case <-time.After(time.Hour):
	}
	return 0, io.ErrUnexpectedEOF
}

func (s stuckStream) Close() error {
	close(s.closed)
	return nil
}

func TestBlockedSnapshotReaderIsToldToStop(t *testing.T) {
	for name, end := range map[string]func(*cluster, context.CancelFunc){
		"by Close":      func(c *cluster, _ context.CancelFunc) { c.Host(1).Close() },
		"by its change": func(_ *cluster, cancel context.CancelFunc) { cancel() },
	} {
		t.Run(name, func(t *testing.T) {
			withCluster(t, func(t *testing.T, c *cluster) {
				closed := make(chan struct{})
				c.disks[1].stream = func(ctx context.Context) io.ReadCloser { return stuckStream{ctx, closed} }
				ctx, cancel := context.WithCancel(t.Context())
				defer cancel()
				moved := move(ctx, c.r, 1, 2, 4)
				start := time.Now()
				end(c, cancel)
				<-closed
				if took := time.Since(start); took > 0 {
					t.Errorf("it took %v", took)
				}
				if <-moved == nil {
					t.Error("it moved without a snapshot")
				}
			})
		})
	}
}

func TestLogIsKeptFromASnapshotsIndexOn(t *testing.T) {
	withCluster(t, func(t *testing.T, c *cluster) {
		write := func(n int) {
			for range n {
				must(c.r.Propose(t.Context(), []byte("x")))
			}
		}
		c.Hold(grouptest.Snapshot(4))
		write(20) // No tick passes, so the log still has these when the snapshot begins.
		moved := move(t.Context(), c.r, 1, 2, 4)
		write(30)
		time.Sleep(time.Second)
		if n := c.disks[1].LogLen(1); n != 30 {
			t.Errorf("the log has %d entries, want the 30 that the snapshot lacks", n)
		}
		c.Release(grouptest.Snapshot(4))
		wantClass(t, <-moved, nil)
	})
}

func TestStoreSendsFewSnapshotsAtOnce(t *testing.T) {
	withSnapshotLimit(t, 2, func(t *testing.T, c *cluster) {
		c.Hold(grouptest.Snapshot(4))
		var moves []<-chan error
		for _, key := range []string{"b", "c", "d"} {
			r := must(c.AddRange(rangedesc.Prefix([]byte(key)), votersOn(1, 2, 3)))
			moves = append(moves, move(t.Context(), r, 1, 2, 4))
		}
		if sending := c.Sending(); len(sending) != 2 {
			t.Errorf("it sends to %v", sending)
		}
		c.Release(grouptest.Snapshot(4))
		for _, moved := range moves {
			wantClass(t, <-moved, nil)
		}
	})
}

func TestStoreRestoresFewSnapshotsAtOnce(t *testing.T) {
	withSnapshotLimit(t, 1, func(t *testing.T, c *cluster) {
		other := must(c.AddRange(rangedesc.Prefix([]byte("b")), votersOn(2, 1, 3)))
		release := c.disks[4].hold("Restore")
		first := move(t.Context(), c.r, 1, 2, 4)
		second := inBackground(func() error {
			_, err := learner.Relocate(t.Context(), other.Replica(2), nil, votersOn(2, 1, 4), learner.Options{})
			return err
		})
		if other.Replica(4) != nil {
			t.Error("it restored two at once")
		}
		release()
		wantClass(t, <-first, nil)
		wantClass(t, <-second, nil)
	})
}

func TestSnapshotsThatGaveUpOnAStalledRangeHoldNoRoom(t *testing.T) {
	withSolo(t, func(t *testing.T, s *solo) {
		defer s.hold("WriteLog")()
		s.grants(1, 2, 5)
		for range 20 {
			wantClass(t, s.restore(snapshot(1, 10), "a"), context.DeadlineExceeded)
		}
		synctest.Wait()
		other := snapshot(1, 10)
		other.Data.State.Desc.RangeID = 2
		wantClass(t, s.restore(other, "b"), nil)
	})
}
