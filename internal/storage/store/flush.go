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
	case !m.flushing && u.due(!m.reads.empty() || m.driver.TxnIsNext()):
		m.startFlush()
	default:
		return false
	}
	return true
}

func (m *member) startFlush() {
	s, r := m.loop.store, m.handle
	f, checksum := m.unflushed.start(), m.unflushed.checksum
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
		m.handle.setSize(f.Applied.Stats)
		m.settleReads()
	}
}
