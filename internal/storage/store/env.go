package store

import (
	"context"

	"github.com/rangekit/rangekit/rangedesc"
	"github.com/rangekit/rangekit/replica/raftgroup"
)

// driverEnv is the store as one replica's driver sees it. It implements raftgroup.Env.
type driverEnv struct {
	r      *Range
	halted func(error) // The member's, so for the loop alone.
}

func (e driverEnv) Send(m *raftgroup.Message) {
	m.Stamp = e.r.store.engine.Syncs()
	e.r.store.cfg.Peers.Send(m)
}

func (e driverEnv) Halted(err error) { e.halted(err) }

func (e driverEnv) Post(work func()) { e.r.post(func(*member) { work() }) }

func (e driverEnv) Go(task func()) { e.r.store.tasks.Go(task) }

func (e driverEnv) Store(id rangedesc.StoreID) (raftgroup.Store, bool) {
	s, incarnation, known := e.r.store.cfg.Liveness.Store(id)
	return raftgroup.Store{Store: s, Incarnation: incarnation}, known
}

func (e driverEnv) SendSnapshot(ctx context.Context, t *raftgroup.Transfer) (uint64, error) {
	return e.r.store.sender.send(ctx, e.r, t)
}
