package grouptest

import (
	"context"
	"io"
	"slices"
	"time"

	"github.com/cockroachdb/errors"
	"go.etcd.io/raft/v3/raftpb"

	"github.com/rangekit/rangekit/rangedesc"
	"github.com/rangekit/rangekit/replica"
	"github.com/rangekit/rangekit/replica/raftgroup"
)

// snapshotStop is how long a held snapshot takes to stop once it is cancelled.
const snapshotStop = 50 * time.Millisecond

// transport is one store's raftgroup.Transport.
type transport struct {
	c    *Cluster
	from rangedesc.StoreID
}

func (t transport) Store(id rangedesc.StoreID) (replica.Store, bool) {
	if !t.c.exists(id) {
		return replica.Store{}, false
	}
	t.c.mu.Lock()
	defer t.c.mu.Unlock()
	return replica.Store{Node: t.c.config.Nodes[id-1], Live: t.c.live[id]}, true
}

// reach returns a store's host, or nil if this store cannot reach it.
func (t transport) reach(to rangedesc.StoreID) *raftgroup.Host {
	c := t.c
	c.mu.Lock()
	defer c.mu.Unlock()
	if !c.live[to] || c.faults.isolated[t.from] || c.faults.isolated[to] {
		return nil
	}
	return c.hosts[to]
}

func (t transport) Send(_ context.Context, to rangedesc.StoreID, messages [][]byte) {
	host := t.reach(to)
	for _, message := range messages {
		if host != nil && !t.c.loses(message) {
			_ = host.Receive(message) // A network may drop it too.
		}
	}
}

func (c *Cluster) loses(message []byte) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	if len(c.faults.losses) == 0 {
		return false
	}
	var m raftgroup.Message
	err := m.Unmarshal(message)
	return err != nil || c.faults.lose(&m)
}

func (f *faults) lose(m *raftgroup.Message) bool {
	return slices.ContainsFunc(f.losses, func(l Loss) bool { return l(m) })
}

func (t transport) SendSnapshot(ctx context.Context, to rangedesc.StoreID, stream io.Reader) error {
	if err := t.carry(ctx, to, stream); err != nil {
		return err
	}
	answer := &raftgroup.Message{Type: int32(raftpb.MsgAppResp), From: rangedesc.Replica{StoreID: to}, To: rangedesc.Replica{StoreID: t.from}}
	return t.c.await(ctx, func(f *faults) bool { return !f.lose(answer) })
}

// carry takes a snapshot to its recipient. It is in flight until this returns.
func (t transport) carry(ctx context.Context, to rangedesc.StoreID, stream io.Reader) error {
	t.c.countSending(to, 1)
	defer t.c.countSending(to, -1)
	if err := t.c.pass(ctx, Snapshot(to)); err != nil {
		if ctx.Err() != nil {
			time.Sleep(snapshotStop)
		}
		return err
	}
	host := t.reach(to)
	if host == nil {
		return errors.Newf("%v is unreachable", to)
	}
	return host.ReceiveSnapshot(ctx, stream)
}

func (c *Cluster) countSending(to rangedesc.StoreID, n int) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.sending[to] += n
}

// Sending returns the recipient of each snapshot that is in flight, in order.
func (c *Cluster) Sending() (recipients []rangedesc.StoreID) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, store := range c.stores() {
		for range c.sending[store] {
			recipients = append(recipients, store)
		}
	}
	return recipients
}
