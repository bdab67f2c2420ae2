package cluster

import (
	"context"
	"log/slog"
	"slices"
	"sync"
	"time"

	"github.com/cockroachdb/errors"

	"github.com/rangekit/rangekit/internal/base"
	"github.com/rangekit/rangekit/internal/storage/lineage"
	"github.com/rangekit/rangekit/internal/wire"
	"github.com/rangekit/rangekit/rangedesc"
)

// A node sends each peer that it watches a heartbeat every heartbeatEvery. Such a peer is live
// while it echoes one that is less than LiveFor old, so a link that works in
// only one direction counts as dead at both ends.
const (
	heartbeatEvery = 400 * time.Millisecond
	LiveFor        = 2 * time.Second
	// A node that is silent for lapseAfter may stay live, but loses its busy leaderships.
	lapseAfter = 3 * heartbeatEvery
)

// Links carry heartbeats.
type Links interface {
	Heartbeat(to rangedesc.NodeID, h *wire.Heartbeat)
	Revive(node rangedesc.NodeID, retryNow bool)
	// Used reports whether Raft has sent a node anything since the last call.
	Used(node rangedesc.NodeID) bool
}

// Host is the node that a Monitor speaks for.
type Host interface {
	Info() wire.NodeInfo
	// PeerChanged says that a node or one of its stores has gone, come back or restarted.
	PeerChanged(node rangedesc.NodeID)
	// Persist stores the directory, so that a restart needs no peer.
	Persist(wire.Directory)
	// Remember stores what the node has heard of other nodes' stores.
	Remember([]wire.Sighting)
	// Lineages returns those of the node's stores that have not been disowned.
	Lineages() []wire.Lineage
	// Lineage returns that of one of the node's stores, even if it has been disowned.
	Lineage(store rangedesc.StoreID) (_ wire.Lineage, found bool)
	// Disown stops a store that a peer has shown to be stale. The first reason stands.
	Disown(store rangedesc.StoreID, why error)
}

// Monitor exchanges heartbeats with the other nodes.
type Monitor struct {
	*Directory
	host    Host
	memory  *lineage.Memory
	log     *slog.Logger
	started time.Time
	bell    base.Bell

	// mu guards the fields below, and those of each peer. It is taken before the Directory's.
	mu    sync.Mutex
	last  time.Duration // What stamp last returned.
	peers map[rangedesc.NodeID]*peer
	// shared is the newest version of the record that has come in a heartbeat, or been sent to all.
	shared uint64
}

// peer is the state of the heartbeats with one other node. Each duration but stamp and
// behind is a time since this Monitor started.
type peer struct {
	incarnation uint64        // Of the peer's last heartbeat.
	token       uint64        // Identifies the process that sent that heartbeat.
	notified    uint64        // The peer's incarnation in the directory, when beat last called PeerChanged.
	stamp       time.Duration // The stamp of the peer's last heartbeat, which this node echoes.
	echo        time.Duration // The latest of this node's stamps that the peer has echoed.
	lostAt      time.Duration // When the link last broke. Echoes of earlier stamps prove nothing.
	heardAt     time.Duration // When the peer's last heartbeat arrived, or else its rest ended.
	behind      time.Duration // How far the peer's clock was behind this node's, at clockAt.
	clockAt     time.Time     // When the peer last gave its clock.
	differs     bool          // The peer's directory was not this node's, when it was last heard.
	hears       bool          // The peer says that it finds this node live.
	owed        bool          // The peer should be sent a heartbeat before the next is due.
	lost        error         // Why the link last failed, until the peer is live again.
	watch
}

// NewMonitor returns a monitor that is not yet running. seen is what the host was
// given to Remember.
func NewMonitor(d *Directory, host Host, seen []wire.Sighting, log *slog.Logger) *Monitor {
	return &Monitor{
		Directory: d, host: host, memory: lineage.NewMemory(seen), log: log,
		started: time.Now(), bell: base.NewBell(), peers: map[rangedesc.NodeID]*peer{},
	}
}

// stamp returns the time since the monitor started. It is never zero, and grows even
// when the clock stands still. The caller holds mu.
func (m *Monitor) stamp() time.Duration {
	m.last = max(m.last+1, time.Since(m.started))
	return m.last
}

func (m *Monitor) peer(id rangedesc.NodeID) *peer {
	if m.peers[id] == nil {
		m.peers[id] = &peer{owed: true}
	}
	return m.peers[id]
}

func (m *Monitor) live(p *peer) bool {
	return p.echo > p.lostAt && (p.resting || time.Since(m.started)-max(p.echo, p.trustedTo) < LiveFor)
}

// Run sends heartbeats until ctx ends.
func (m *Monitor) Run(ctx context.Context, links Links) {
	ticker := time.NewTicker(heartbeatEvery)
	defer ticker.Stop()
	var persisted uint64
	var rota rota
	for due := true; ctx.Err() == nil; {
		changed := m.Changed.Next()
		self := m.host.Info()
		selfChanged := m.Report(self)
		if selfChanged {
			m.host.PeerChanged(self.Node)
			due = true
		}
		members, round := m.members(), m.newRound(self, due)
		if due {
			round.tellAll = m.plan(&rota, links, members, self, selfChanged)
		}
		for _, node := range members {
			if node.id != self.Node {
				m.beat(links, node, round)
			}
		}
		if due && round.heartbeat.Digest != persisted {
			m.host.Persist(*round.directory())
			persisted = round.heartbeat.Digest
		}
		m.remember()
		due = false
		select {
		case <-ticker.C:
			due = true
		case <-m.bell:
		case <-changed:
		case <-ctx.Done():
		}
	}
}

// round is one pass of Run over the peers.
type round struct {
	heartbeat wire.Heartbeat // All that is the same for each peer.
	directory func() *wire.Directory
	// news has a record that this node is the first to learn of, or is nil. Only that node sends it
	// to all, or each change would cost the square of the cluster's size.
	news    *wire.Directory
	due     bool // The peers that are watched get a heartbeat.
	tellAll bool // So do the rest.
}

func (m *Monitor) newRound(self wire.NodeInfo, due bool) *round {
	r := &round{
		heartbeat: wire.Heartbeat{Info: self, Digest: m.Digest(), Clock: time.Now().UnixNano()},
		directory: sync.OnceValue(func() *wire.Directory { return new(m.Snapshot()) }),
		due:       due,
	}
	record := m.Record()
	m.mu.Lock()
	defer m.mu.Unlock()
	if record.Version > m.shared {
		m.shared = record.Version
		r.news = &wire.Directory{Record: record}
	}
	return r
}

func (m *Monitor) remember() {
	if seen := m.memory.Unsaved(); seen != nil {
		m.host.Remember(seen)
	}
}

// Flush gives the host all that it should store, as the node stops.
func (m *Monitor) Flush() {
	m.host.Persist(m.Snapshot())
	m.remember()
}

// SlowestClock returns the time by the clock that is furthest behind, of this node
// and of those that it has heard from lately enough to have stamped a request ID.
func (m *Monitor) SlowestClock() time.Time {
	m.mu.Lock()
	defer m.mu.Unlock()
	var behind time.Duration
	for _, p := range m.peers {
		if time.Since(p.clockAt) < base.IDRetention {
			behind = max(behind, p.behind)
		}
	}
	return time.Now().Add(-behind)
}

// Announce has the node's report sent at once, if it has changed.
func (m *Monitor) Announce() { m.bell.Ring() }

// beat sends a node the round's heartbeat, if it is to have one. Only Run calls it.
func (m *Monitor) beat(links Links, node memberState, r *round) {
	m.mu.Lock()
	p := m.peer(node.id)
	owed, live := p.owed, m.live(p)
	if node.live && !live {
		m.down(node.id)
	}
	// A restart may be known only from a third node. The peer is then already not
	// live, so nothing else would tell the host.
	if p.notified != node.incarnation {
		p.notified = node.incarnation
		m.wake(p)
		m.host.PeerChanged(node.id)
	}
	var h *wire.Heartbeat
	if owed || r.tellAll || r.news != nil || r.due && !p.resting {
		h = m.heartbeatTo(p, r)
	}
	m.mu.Unlock()
	if !live && (r.due || owed) {
		links.Revive(node.id, owed)
	}
	if h != nil {
		links.Heartbeat(node.id, h)
	}
}

// heartbeatTo returns a heartbeat that must be sent. The caller holds mu.
func (m *Monitor) heartbeatTo(p *peer, r *round) *wire.Heartbeat {
	h := r.heartbeat
	h.Stamp = m.stamp()
	h.Echo = p.stamp
	h.EchoOf = p.incarnation
	h.Hears = m.live(p)
	h.Watching = !p.resting
	h.Directory = r.news
	if p.differs {
		h.Directory = r.directory()
	}
	p.owed, p.differs = false, false
	return &h
}

// down marks a node as not live. The caller holds mu.
func (m *Monitor) down(id rangedesc.NodeID) {
	if info, _ := m.Node(id); info.Live {
		info.Live = false
		m.Report(info)
		m.host.PeerChanged(id)
		if self, _ := m.Node(m.Hello().From); !self.Closing && !info.Closing {
			m.log.Info("a peer is not answering", "peer", id, "addr", info.Addr)
		}
	}
}

// receive takes a heartbeat from the stream that began with sender.
func (m *Monitor) receive(sender *wire.Hello, h *wire.Heartbeat) {
	from := sender.From
	self, _ := m.Node(m.Hello().From)
	if h.Info.Node != from || from == self.Node {
		return
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	if h.Directory != nil {
		m.shared = max(m.shared, h.Directory.Record.Version)
		m.Learn(*h.Directory)
	}
	p := m.peer(from)
	if h.Info.Incarnation > p.incarnation {
		*p = peer{incarnation: h.Info.Incarnation, notified: p.notified, lostAt: p.lostAt}
	}
	if h.Info.Incarnation < p.incarnation || h.Stamp <= p.stamp {
		return
	}
	wasLive, hadStamp := m.live(p), p.stamp != 0 && time.Since(m.started)-p.heardAt < LiveFor/2
	if h.EchoOf == self.Incarnation && h.Echo <= m.last {
		p.echo = max(p.echo, h.Echo)
	}
	if m.live(p) && !p.resting && time.Since(m.started)-p.heardAt >= lapseAfter {
		m.noteLapse(from)
	}
	p.stamp = h.Stamp
	p.hears = h.Hears
	p.heardAt = time.Since(m.started)
	p.token = sender.Token
	if h.Clock != 0 { // Protocol 1 sends none.
		p.behind, p.clockAt = time.Since(time.Unix(0, h.Clock)), time.Now()
	}
	h.Info.Live = m.live(p)
	if h.Info.Live {
		p.lost = nil
	}
	// Answering at once brings a link up in two round trips. Each answer needs a
	// step forward, so a link that works one way does not chatter.
	if h.Info.Live && (!wasLive || !h.Hears) || !h.Info.Live && !hadStamp || p.resting && h.Watching {
		p.owed = true
		m.bell.Ring()
	}
	changed := m.Report(h.Info)
	if changed {
		m.host.PeerChanged(from)
	}
	p.differs = h.Digest != m.Digest()
	m.heed(p, h)
}

// Lost implements transport.Roster.
func (m *Monitor) Lost(node rangedesc.NodeID, why error) {
	m.HeedRetirement(why)
	m.mu.Lock()
	defer m.mu.Unlock()
	p := m.peer(node)
	p.lostAt = m.stamp()
	p.lost = why
	p.hears = false
	p.resting = false
	p.heardAt = -LiveFor
	m.down(node)
	m.Heard.Raise()
}

// Meet waits until each known node is in touch both ways or cannot be reached,
// or ctx ends. It fails if one of them says that this node is barred.
func (m *Monitor) Meet(ctx context.Context) error {
	for {
		heard, met := m.Heard.Next(), true
		var refusal error
		nodes, self := m.members(), m.Hello().From
		m.mu.Lock()
		for _, node := range nodes {
			p := m.peer(node.id)
			met = met && (node.id == self || p.lost != nil || m.live(p) && p.hears)
			if p.lost != nil && errors.Is(p.lost, base.ErrBarred) && !m.barred(node.id) {
				refusal = p.lost
			}
		}
		m.mu.Unlock()
		if met || refusal != nil {
			return refusal
		}
		select {
		case <-heard:
		case <-ctx.Done():
			return nil
		}
	}
}

func (m *Monitor) barred(id rangedesc.NodeID) bool {
	node, _ := m.Node(id)
	record := m.Record()
	return slices.ContainsFunc(node.Stores, func(s wire.StoreInfo) bool {
		member, _ := record.Member(s.Store)
		return member.Barred
	})
}
