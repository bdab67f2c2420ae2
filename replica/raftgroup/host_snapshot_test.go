package raftgroup_test

import (
	"context"
	"io"
	"testing"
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
		"by Close":          func(c *cluster, _ context.CancelFunc) { c.Host(1).Close() },
		"by its change end": func(_ *cluster, cancel context.CancelFunc) { cancel() },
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
				<-moved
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
