package raftgroup

import (
	"github.com/cockroachdb/errors"

	"github.com/rangekit/rangekit/internal/errs"
	"github.com/rangekit/rangekit/replica/raftgroup/internal/record"
)

var errStreamFailed = errors.New("the snapshot did not arrive")

// receiveSnapshot returns nil once the replica durably has all that a snapshot holds.
func (w *worker) receiveSnapshot(header *record.Snapshot, data *watchedReader) error {
	s := snapshotOf(header)
	if w.misnumbered(s.From) || w.misnumbered(s.To) {
		return errors.New("refusing a snapshot: its sender numbers the replicas otherwise, so it was bootstrapped or adopted differently")
	}
	desc := s.Applied.State.Desc
	w.introduce(s.To, &desc)
	needed, err := w.needs(s)
	if err != nil || !needed {
		return err
	}
	err = w.install(header.Data, func() error { return w.restore(&header.Data, data) })
	switch {
	case errors.Is(err, errStreamFailed): // The storage has changed nothing.
		return err
	case err != nil:
		w.driver.Halt(errors.Wrap(err, "restoring a snapshot"))
	case w.driver.Replica() == nil:
		w.initialise(header.Data)
		w.driver.Follow(s.From, s.Term, false)
	default:
		w.requests.loseTrack("caught up by snapshot")
		w.driver.Restore(s, w.log)
		w.synced = s.Applied.Last.Index
	}
	return w.driver.Stopped()
}

// restore fails with errStreamFailed if it is the stream that is to blame.
func (w *worker) restore(at *record.Data, data *watchedReader) error {
	err := w.host.config.Storage.Restore(at.State.Desc, record.Encode(at), data)
	switch {
	case data.err == nil:
		return err
	case err == nil:
		return errors.Wrap(data.err, "the storage kept part of a snapshot whose stream failed")
	default:
		return errs.Classify(errStreamFailed, data.err)
	}
}

// needs reports whether the replica that s is for must restore it. Unless it fails, the
// log is then durable, with the sender's term.
func (w *worker) needs(s *Snapshot) (bool, error) {
	if !w.runs(s.To) {
		return false, errors.Newf("replica %d of %v was removed from %v, or has halted", s.To.ReplicaID, w.id, s.To.StoreID)
	}
	d := w.driver
	d.Drain()
	if _, err := s.HardState(d.Hard()); err != nil {
		return false, errors.Wrap(err, "refusing a snapshot")
	}
	if d.Replica() != nil && !d.State().Desc.Span.Equal(s.Applied.State.Desc.Span) {
		return false, errors.New("refusing a snapshot: its range has split or merged, which needs a Driver")
	}
	needed, err := d.Needs(s)
	if err != nil {
		return false, err
	}
	d.Follow(s.From, s.Term, false)
	d.Drain()
	w.writeLog()
	return needed, d.Stopped()
}

// install has write replace the data and its record, and then empties the log to go on
// from there. The log first notes what is coming, so that after a crash between the two
// writes, recoverFrom can tell this from a log that was lost.
func (w *worker) install(data record.Data, write func() error) error {
	w.driver.Drain()
	w.log.expectRestore(data.Last)
	w.writeLog()
	if err := w.driver.Stopped(); err != nil {
		return err
	}
	w.dataDesc = new(data.State.Desc)
	if err := write(); err != nil {
		return err
	}
	w.log.restartAt(data.Last)
	return w.log.flush()
}

// initialise replaces an uninitialised replica's driver, once its data is installed.
func (w *worker) initialise(data record.Data) {
	w.stopDriver(errors.New("the replica was initialised"), nil)
	w.startDriver(data)
}
