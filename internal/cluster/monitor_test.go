package cluster

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/rangekit/rangekit/internal/wire"
	"github.com/rangekit/rangekit/rangedesc"
)

// hop is a link in one direction.
type hop struct{ from, to rangedesc.NodeID }

// mesh is monitors whose heartbeats take a millisecond, on hops that can be cut
// without either end being told.
type mesh struct {
	t      *testing.T
	record wire.Record

	mu      sync.Mutex
	members map[rangedesc.NodeID]*member
	cut     map[hop]bool
	used    map[hop]bool // Those that Raft keeps sending on.
	sent    int
}

// member is one run of a node, with a store of the same number.
type member struct {
	*Monitor
	mesh *mesh
	info wire.NodeInfo
	stop context.CancelFunc
	told map[rangedesc.NodeID]bool // Whether each peer was live when the host last heard of a change.
}

func inMesh(t *testing.T, nodes int, test func(*testing.T, *mesh)) {
	synctest.Test(t, func(t *testing.T) {
		m := &mesh{t: t, record: wire.Record{Version: 1, Protocol: 2}, used: map[hop]bool{}, members: map[rangedesc.NodeID]*member{}, cut: map[hop]bool{}}
		for i := 1; i <= nodes; i++ {
			m.record.Stores = append(m.record.Stores, wire.Member{Node: rangedesc.NodeID(i), Store: rangedesc.StoreID(i)})
		}
		for _, s := range m.record.Stores {
			m.start(s.Node, 1, 1)
		}
		pass(heartbeatEvery / 4)
		test(t, m)
	})
}

func pass(d time.Duration) {
	synctest.Sleep(d)
}

// start runs a node that knows of one other.
func (m *mesh) start(id rangedesc.NodeID, incarnation uint64, knows rangedesc.NodeID) {
	n := &member{mesh: m, told: map[rangedesc.NodeID]bool{}}
	n.info = wire.NodeInfo{Node: id, Incarnation: incarnation, Live: true, Stores: []wire.StoreInfo{{Store: rangedesc.StoreID(id)}}}
	n.Monitor = NewMonitor(NewDirectory(wire.Hello{From: id}), n, nil, slog.New(slog.DiscardHandler))
	n.Learn(wire.Directory{Record: m.record, Nodes: []wire.NodeInfo{{Node: knows, Incarnation: 1}}})
	n.Report(n.info)
	var ctx context.Context
	ctx, n.stop = context.WithCancel(m.t.Context())
	m.locked(func() { m.members[id] = n })
	go n.Run(ctx, n)
}

func (m *mesh) locked(do func()) {
	m.mu.Lock()
	defer m.mu.Unlock()
	do()
}

func (n *member) Info() (info wire.NodeInfo) {
	n.mesh.locked(func() { info = n.info })
	info.Misses = n.Misses()
	return info
}

func (n *member) Remember([]wire.Sighting)        {}
func (n *member) Lineages() []wire.Lineage        { return nil }
func (n *member) Disown(rangedesc.StoreID, error) {}
func (n *member) Persist(wire.Directory)          {}
func (n *member) Revive(rangedesc.NodeID, bool)   {}

func (n *member) Used(to rangedesc.NodeID) (used bool) {
	n.mesh.locked(func() { used = n.mesh.used[hop{n.info.Node, to}] })
	return used
}

func (n *member) Lineage(rangedesc.StoreID) (wire.Lineage, bool) { return wire.Lineage{}, false }

func (n *member) PeerChanged(id rangedesc.NodeID) {
	n.mesh.locked(func() { n.told[id] = n.sees(id) })
}

func (n *member) sees(id rangedesc.NodeID) bool {
	s, _, _ := n.Store(rangedesc.StoreID(id))
	return s.Live
}

func (n *member) Heartbeat(to rangedesc.NodeID, h *wire.Heartbeat) {
	m := n.mesh
	m.locked(func() {
		if m.sent++; m.members[to] != nil && !m.cut[hop{n.info.Node, to}] {
			far := m.members[to]
			time.AfterFunc(time.Millisecond, func() { far.receive(&wire.Hello{From: h.Info.Node}, new(*h)) })
		}
	})
}

// want checks whom each node counts as live, and that its host has been told.
func (m *mesh) want(want string) {
	m.t.Helper()
	var views []string
	for _, a := range m.record.Stores {
		n, view := m.members[a.Node], ""
		for _, b := range m.record.Stores {
			if n.sees(b.Node) {
				view += fmt.Sprint(int(b.Node))
			}
			if a.Node != b.Node && n.told[b.Node] != n.sees(b.Node) {
				m.t.Errorf("the host of %v was not told that %v is live=%v", a.Node, b.Node, n.sees(b.Node))
			}
		}
		views = append(views, view)
	}
	if got := strings.Join(views, " "); got != want {
		m.t.Errorf("the nodes see %q, want %q", got, want)
	}
}

func TestNodesMeetThroughOnePeerBeforeTheFirstTick(t *testing.T) {
	inMesh(t, 4, func(_ *testing.T, m *mesh) { m.want("1234 1234 1234 1234") })
}

func TestOneWayLinkIsDeadAtBothEndsAndQuiet(t *testing.T) {
	inMesh(t, 3, func(t *testing.T, m *mesh) {
		m.locked(func() { m.cut[hop{1, 2}] = true })
		pass(LiveFor / 2)
		m.want("123 123 123")
		pass(LiveFor/2 + heartbeatEvery)
		m.want("13 23 123")

		const ticks, hops = 20, 6
		m.locked(func() { m.sent = 0 })
		pass(ticks * heartbeatEvery)
		if m.want("13 23 123"); m.sent != ticks*hops {
			t.Errorf("%d heartbeats were sent, want one a tick on each hop", m.sent)
		}
		m.locked(func() { clear(m.cut) })
		pass(heartbeatEvery)
		m.want("123 123 123")
	})
}

func TestBrokenLinkCountsAtOnce(t *testing.T) {
	inMesh(t, 2, func(_ *testing.T, m *mesh) {
		m.locked(func() { m.cut[hop{1, 2}] = true })
		m.members[1].Lost(2, errors.New("reset"))
		pass(heartbeatEvery) // n2 goes on echoing a stamp from before the break.
		m.want("1 12")
	})
}

func TestRestartHeardOfOnlyThroughAThirdNode(t *testing.T) {
	inMesh(t, 3, func(_ *testing.T, m *mesh) {
		m.locked(func() { m.cut[hop{1, 2}], m.cut[hop{2, 1}] = true, true })
		m.members[2].stop()
		m.start(2, 2, 3)
		pass(2 * LiveFor)
		m.want("13 23 123")
	})
}

func TestEchoMeantForAnEarlierRunProvesNothing(t *testing.T) {
	inMesh(t, 2, func(_ *testing.T, m *mesh) {
		m.locked(func() { m.cut[hop{1, 2}] = true })
		m.members[1].stop()
		m.start(1, 2, 2)
		pass(LiveFor / 2)
		m.want("1 12")
	})
}
