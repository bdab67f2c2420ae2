package cluster

import (
	"math"
	"slices"
	"time"

	"github.com/rangekit/rangekit/internal/wire"
)

// So that an idle node's cost does not grow with its cluster, it watches only some of its peers all the
// time. The others rest: they count as live with no heartbeats. A peer that rests is woken, and watched
// until it has answered, whenever there is reason to doubt it or something that it must hear.
//
// No node takes another's word that a third is down. That word only has it look for itself, so
// liveness is still a matter of each link.
const (
	// A node always watches this many live nodes on each side of it, in a ring in order of ID. In a
	// cluster of up to 33 nodes, nobody rests.
	neighboursEachSide = 16
	// Each peer is woken once in rotaBeats, which finds a link that has broken while nothing used it.
	rotaBeats = int(time.Minute / heartbeatEvery)
	// figureDrift is the share by which a store's size or load must change for resting peers to be told.
	figureDrift = 0.02
)

// watch says whether a peer rests. Its durations are times since the monitor started.
type watch struct {
	resting   bool
	wokeAt    time.Duration // The peer may rest again once it has echoed a later stamp.
	trustedTo time.Duration // It is live as if it had echoed this.
}

// wake has a peer watched until it has answered, for which one that was resting has LiveFor. The caller holds mu.
func (m *Monitor) wake(p *peer) {
	p.wokeAt = m.stamp()
	if p.resting {
		p.resting = false
		p.heardAt = p.wokeAt // Its silence until now was no lapse.
		p.trustedTo = p.wokeAt
	}
}

// heed wakes the peers that a heartbeat from p casts doubt on. The caller holds mu.
func (m *Monitor) heed(p *peer, h *wire.Heartbeat) {
	if p.resting && !h.Hears {
		m.wake(p)
	}
	if h.Stamp < LiveFor { // It has just started, and misses all that it has yet to meet.
		return
	}
	for _, id := range h.Info.Misses {
		if missed := m.peers[id]; missed != nil && missed.resting {
			m.wake(missed)
			missed.owed = true
			m.bell.Ring()
		}
	}
}

// rota is what Run remembers from one beat to the next.
type rota struct {
	beats int
	told  wire.NodeInfo // What the resting peers were last told of this node.
}

// plan decides which peers rest in this beat. urgent says that this node's health has changed. It
// reports whether even those that rest are to get a heartbeat.
func (m *Monitor) plan(r *rota, links Links, members []memberState, self wire.NodeInfo, urgent bool) (tellAll bool) {
	r.beats++
	// Peers must hear of these, so they are woken. A node of protocol 1 needs every heartbeat.
	wakeAll := urgent || !slices.Equal(self.Misses, r.told.Misses) || m.Record().Protocol < 2
	tellAll = wakeAll || drifted(r.told, self)
	if tellAll {
		r.told = self
	}
	ring := slices.DeleteFunc(slices.Clone(members), func(node memberState) bool { return !node.live && node.id != self.Node })
	own := slices.IndexFunc(ring, func(node memberState) bool { return node.id == self.Node })

	m.mu.Lock()
	defer m.mu.Unlock()
	for i, node := range ring {
		if i == own {
			continue
		}
		p, steps := m.peer(node.id), max(i-own, own-i)
		neighbour := min(steps, len(ring)-steps) <= neighboursEachSide
		turn := (r.beats+int(node.id))%rotaBeats == 0
		if used := links.Used(node.id); used || neighbour || turn || wakeAll {
			m.wake(p)
		} else if m.live(p) && p.hears && p.echo > p.wokeAt {
			p.resting = true
		}
	}
	return tellAll
}

// drifted reports whether a node's figures have changed by enough to matter to placement.
func drifted(was, now wire.NodeInfo) bool {
	near := func(a, b float64) bool { return math.Abs(a-b) <= figureDrift*max(a, b) }
	return was.CertificateExpires != now.CertificateExpires || !slices.EqualFunc(was.Stores, now.Stores, func(a, b wire.StoreInfo) bool {
		return a.Replicas == b.Replicas && a.Leaders == b.Leaders &&
			near(float64(a.Bytes), float64(b.Bytes)) && near(float64(a.Available), float64(b.Available)) && near(a.Load.Cost(), b.Load.Cost())
	})
}
