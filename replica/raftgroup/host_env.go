package raftgroup

import (
	"context"

	"github.com/cockroachdb/errors"

	"github.com/rangekit/rangekit/rangedesc"
	"github.com/rangekit/rangekit/replica"
	"github.com/rangekit/rangekit/replica/raftgroup/internal/record"
)

// hostEnv is the [Env] of a worker's drivers.
type hostEnv struct{ w *worker }

func (e hostEnv) Send(m *Message) { e.w.host.send(m) }

func (e hostEnv) Halted(err error) { e.w.halted.Store(&err) }

func (e hostEnv) Post(work func()) {
	if !e.w.posted.push(work, 0) {
		e.w.overflow.Store(true)
	}
	e.w.unpark()
}

func (e hostEnv) Go(task func()) { e.w.host.spawn(task) }

// Store gives no incarnation, so no group sleeps.
func (e hostEnv) Store(id rangedesc.StoreID) (Store, bool) {
	s, exists := e.w.host.config.Transport.Store(id)
	return Store{Store: s}, exists
}

func (e hostEnv) SendSnapshot(ctx context.Context, t *Transfer) (uint64, error) {
	return e.w.sendSnapshot(ctx, t)
}

// admit keeps out of the log what a Host could not apply.
func (e hostEnv) admit(ctx context.Context, txn replica.Txn) error {
	if txn.Kind != replica.Reconfigure {
		return errors.Newf("%w: a Host neither splits nor merges: use a Driver for that", replica.ErrInvalidChange)
	}
	if before := e.w.host.config.Hooks.BeforeTxn; before != nil {
		return before(ctx)
	}
	return nil
}

// startDriver runs the replica that the log belongs to, on data that is durable. For
// an uninitialised replica, data is zero.
func (w *worker) startDriver(data record.Data) {
	env, hooks := hostEnv{w}, w.host.config.Hooks
	c := DriverConfig{
		Env: env, Log: w.log, Self: w.log.record.Self, Applied: checkpointOf(data), Adopted: data.Adopted,
		Retention: w.host.config.Retention, Size: w.size.Load, admit: env.admit, manualElections: hooks.ManualElections,
	}
	c.Applied.State.Desc.RangeID = w.id
	var d *Driver
	if hooks.CleanUp != nil {
		c.CleanUp = func(ctx context.Context) error { return hooks.CleanUp(ctx, d.Replica()) }
	}
	d = NewDriver(c)
	w.driver = d
	w.current.Store(d)
	w.synced, w.sized = data.Last.Index, 0
	if err := d.Stopped(); err != nil {
		env.Halted(err)
	}
	if d.Replica() == nil {
		return
	}
	w.measure()
	if hooks.Started != nil {
		hooks.Started(d.Replica())
	}
}

// stopDriver ends the replica, if there is one, and all that waits on it.
func (w *worker) stopDriver(why error, proof *rangedesc.Descriptor) {
	if w.driver != nil {
		w.driver.Stop(why, proof)
	}
	w.requests.abort(w.notLeader)
	w.driver = nil
	w.current.Store(nil)
}

func checkpointOf(data record.Data) Checkpoint {
	return Checkpoint{State: data.State, Last: EntryID(data.Last), Conf: EntryID(data.Conf)}
}

// dataRecord returns the record of the replica's data at a checkpoint.
func (w *worker) dataRecord(at Checkpoint) *record.Data {
	return &record.Data{State: at.State, Last: record.EntryID(at.Last), Conf: record.EntryID(at.Conf), Adopted: w.driver.adopted}
}
