package store

import "github.com/rangekit/rangekit/rangedesc"

// When a node is lost, each sleeping follower of its leaders must wake and hold an election. A store may have
// a hundred thousand, and merely ticking them all would starve the few that have requests. So they are told
// of it only as fast as elections end, or when a message or a caller reaches them.

// leastWoken is how many each tick wakes even so, since those that are awake may never get leaders.
const leastWoken = 8

// PeerChanged tells the store that a node has gone, come back or restarted.
func (s *Store) PeerChanged(node rangedesc.NodeID) {
	s.inbox.post(func(l *loop) {
		room := l.store.cfg.WakeAtOnce - len(l.awake)
		for _, m := range l.members {
			switch sleepingFollower := m.driver.Asleep() && !m.driver.Leading(); {
			case m.untold:
			case sleepingFollower && room <= 0:
				m.untold = true
				l.untold = append(l.untold, m)
			case m.tell(node) && sleepingFollower:
				room--
			}
		}
	})
}

// tell passes on that a node has changed, and reports whether that gave the replica work.
func (m *member) tell(node rangedesc.NodeID) bool {
	m.untold = false
	work := m.driver.PeerChanged(node)
	if work {
		m.loop.touch(m)
	}
	return work
}

// catchUpOnPeers tells the replica of any change that was kept from it, and reports whether that woke it.
func (m *member) catchUpOnPeers() bool { return m.untold && m.tell(0) }

// hurryIfOrphaned is catchUpOnPeers, with no wait for the election: the leader has been gone for a while.
func (m *member) hurryIfOrphaned() (woken bool) {
	woken = m.catchUpOnPeers()
	if woken {
		m.driver.Hurry()
	}
	return woken
}

// tellUntold tells members until so many have woken.
func (l *loop) tellUntold(most int) {
	for len(l.untold) > 0 && most > 0 {
		m := l.untold[0]
		l.untold[0] = nil
		l.untold = l.untold[1:]
		if m.hurryIfOrphaned() {
			most--
		}
	}
}
