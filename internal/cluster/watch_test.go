package cluster

import (
	"testing"
	"time"

	"github.com/rangekit/rangekit/internal/wire"
)

// inLargeMesh has enough nodes for n1 and n21 to rest from each other.
func inLargeMesh(t *testing.T, test func(*testing.T, *mesh)) {
	t.Parallel()
	inMesh(t, 40, func(t *testing.T, m *mesh) {
		pass(2 * LiveFor)
		test(t, m)
	})
}

// whoSeesN21 counts the nodes that find n21 live.
func (m *mesh) whoSeesN21() (n int) {
	for _, other := range m.members {
		if other.sees(21) {
			n++
		}
	}
	return n
}

func TestIdleNodeWatchesOnlyItsNeighbours(t *testing.T) {
	inLargeMesh(t, func(t *testing.T, m *mesh) {
		const beats = 10
		m.locked(func() { m.sent = 0 })
		pass(beats * heartbeatEvery)
		if each := m.sent / beats / len(m.members); each != 2*neighboursEachSide || m.whoSeesN21() != len(m.members) {
			t.Errorf("each node sent %d heartbeats a beat, and %d find n21 live", each, m.whoSeesN21())
		}
		if shaky := m.members[1].Shaky(); len(shaky) > 0 {
			t.Errorf("rest has put %v on probation", shaky)
		}
	})
}

func TestDeathIsSoonKnownToThoseWhoDidNotWatch(t *testing.T) {
	inLargeMesh(t, func(t *testing.T, m *mesh) {
		m.members[21].stop()
		pass(2*LiveFor + 3*heartbeatEvery)
		if n := m.whoSeesN21(); n != 1 {
			t.Errorf("%d other nodes find it live", n-1)
		}
		m.start(21, 2, 1)
		pass(heartbeatEvery)
		if n := m.whoSeesN21(); n != len(m.members) {
			t.Errorf("only %d nodes know of its return", n)
		}
	})
}

func TestNodeThatOthersMissStaysLiveToOneThatReachesIt(t *testing.T) {
	inLargeMesh(t, func(t *testing.T, m *mesh) {
		m.locked(func() { m.cut[hop{20, 21}], m.cut[hop{22, 21}] = true, true })
		for range 20 {
			if pass(heartbeatEvery); !m.members[1].sees(21) {
				t.Fatal("n1 took another's word")
			}
		}
		if n := m.whoSeesN21(); n != len(m.members)-2 {
			t.Errorf("%d nodes find it live", n)
		}
	})
}

func TestBrokenLinkBetweenRestingNodesIsFound(t *testing.T) {
	for name, c := range map[string]struct {
		used   bool
		within time.Duration
	}{"when it is used": {true, 0}, "or else in its turn": {false, time.Minute}} {
		t.Run(name, func(t *testing.T) {
			inLargeMesh(t, func(t *testing.T, m *mesh) {
				m.locked(func() { m.cut[hop{1, 21}], m.cut[hop{21, 1}], m.used[hop{1, 21}] = true, true, c.used })
				if pass(c.within + LiveFor + 2*heartbeatEvery); m.members[1].sees(21) {
					t.Error("n1 finds n21 live")
				}
			})
		})
	}
}

func TestRestingPeersHearOfNewFigures(t *testing.T) {
	inLargeMesh(t, func(t *testing.T, m *mesh) {
		m.locked(func() { m.members[21].info.Stores = []wire.StoreInfo{{Store: 21, Replicas: 7}} })
		pass(heartbeatEvery)
		if got := m.members[1].Stores()[20].Info.Replicas; got != 7 {
			t.Errorf("n1 has heard of %d replicas", got)
		}
	})
}
