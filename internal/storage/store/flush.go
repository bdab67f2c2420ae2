package store

import "github.com/rangekit/rangekit/internal/storage/apply"

// advanceFlush ends a flush or starts one, and reports whether it did. No worker
// may be applying.
func (m *member) advanceFlush() bool {
	u := &m.unflushed
	switch {
	case u.written != nil:
		m.applied = u.release().Applied
		m.settleReads()
	case !m.flushing && u.due(m.flushAwaited()):
		m.startFlush()
	case !m.flushing && m.recount.result != nil && u.bytes == 0: // No other flush is coming to store it.
		m.beginUnflushed()
		m.startFlush()
	default:
		return false
	}
	return true
}

// flushAwaited reports whether a read, an entry or a split waits for the disk to have what is applied.
func (m *member) flushAwaited() bool {
	visible := m.unflushed.visible
	return m.reads.awaitFlush(visible) || m.localReads.awaitFlush(visible) || m.nextNeedsDisk() || m.growth.over
}

// beginUnflushed readies the replica to gather writes, unless it is doing so.
func (m *member) beginUnflushed() {
	if l := m.loop; m.unflushed.data == nil {
		m.unflushed.begin(apply.NewRange(l.store.Disk(), &l.memory, *m.desc(), m.driver.State().FrozenBy != 0, m.applied))
	}
}

func (m *member) startFlush() {
	s, r := m.loop.store, m.handle
	f, checksum := m.unflushed.start(), m.unflushed.checksum
	f.Applied.Stats = m.recount.correct(f.Applied.Stats)
	m.flushing = true
	m.loop.workers.give(r, &job{
		long: s.Disk().Large(m.unflushed.bytes),
		work: func(*apply.Applier) error {
			err := f.Write(s.ctx, s.engine)
			if err == nil && checksum != 0 {
				r.startChecksum(checksum) // Nothing is applied meanwhile, so the disk is at its entry.
			}
			return err
		},
		ended: func() { m.endFlush(f) },
	})
}

func (m *member) endFlush(f *apply.Flush) {
	m.flushing = false
	m.stall.endFlush()
	if !m.stopped() {
		m.unflushed.noteWritten(f)
		m.recount.noteWritten(f.Largest())
		m.handle.setSize(f.Applied.Stats)
		m.settleReads()
	}
}
