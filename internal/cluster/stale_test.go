package cluster

import (
	"errors"
	"strings"
	"testing"

	"github.com/rangekit/rangekit/internal/wire"
)

func TestStoreThatHasDisownedItselfIsMarkedStale(t *testing.T) {
	m := witness()
	peer := restartedAfter(5)
	peer.Stores = append(peer.Stores, 3)
	err := m.Vet(t.Context(), peer)
	s2, s3 := m.Stores()[1].Info, m.Stores()[2].Info
	if err != nil || s2.Stale || !s3.Stale || !strings.Contains(s3.Failure, "old copy") {
		t.Errorf("got %v, and the stores %+v and %+v", err, s2, s3)
	}
}

func TestOnlyItsOwnNodeClearsAStoresStaleMark(t *testing.T) {
	m := witness()
	m.noteStale(2, 2, errors.New("why"))
	restarted := wire.NodeInfo{Node: 2, Incarnation: 2, Stores: []wire.StoreInfo{{Store: 2}}}
	m.Learn(wire.Directory{Nodes: []wire.NodeInfo{restarted}})
	if s := m.Stores()[1]; !s.Info.Stale || s.Info.Failure != "why" || s.Host.Incarnation != 2 {
		t.Errorf("after news at second hand, the store is %+v", s)
	}
	m.receive(&wire.Hello{From: 2}, &wire.Heartbeat{Info: restarted, Stamp: 1})
	if s := m.Stores()[1]; s.Info.Stale || s.Info.Failure != "" {
		t.Errorf("after its heartbeat, the store is %+v", s)
	}
}

func TestStaleMarkReachesTheNodesThatDoNotHearTheStore(t *testing.T) {
	inMesh(t, 4, func(t *testing.T, m *mesh) {
		m.locked(func() {
			m.cut[hop{2, 1}] = true
			m.cut[hop{2, 3}] = true
		})
		pass(2 * LiveFor)
		m.members[1].noteStale(2, 2, errors.New("why"))
		pass(heartbeatEvery)
		if s := m.members[3].Stores()[1]; !s.Info.Stale || s.Info.Failure != "why" {
			t.Errorf("a node that does not hear it has %+v", s)
		}
		if s := m.members[4].Stores()[1]; s.Info.Stale || !s.Live {
			t.Errorf("a node that hears it has %+v", s)
		}
		m.locked(func() { clear(m.cut) })
		pass(2 * heartbeatEvery)
		m.want("1234 1234 1234 1234")
	})
}
