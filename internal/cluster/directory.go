// Package cluster knows who is in the cluster, where they are and whether they
// answer, and caches the cluster record.
package cluster

import (
	"cmp"
	"encoding/binary"
	"hash/fnv"
	"maps"
	"math"
	"slices"
	"sync"
	"time"

	"github.com/rangekit/rangekit/internal/base"
	"github.com/rangekit/rangekit/internal/cluster/placement"
	"github.com/rangekit/rangekit/internal/wire"
	"github.com/rangekit/rangekit/learner"
	"github.com/rangekit/rangekit/rangedesc"
	"github.com/rangekit/rangekit/replica"
)

// Directory is what one node or client knows of the cluster. On a node, a
// Monitor keeps it current. A client refreshes its own when it meets trouble.
type Directory struct {
	// Changed is raised when the record, an address or a store's health changes,
	// and Heard when any node's report arrives.
	Changed, Heard base.Signal

	mu     sync.RWMutex
	hello  wire.Hello
	record wire.Record
	nodes  map[rangedesc.NodeID]wire.NodeInfo
	stores map[rangedesc.StoreID]storeState
	// These follow from record and nodes. update replaces them.
	order  []memberState // By ID.
	digest uint64
}

// memberState is the part of a node's report that changes seldom.
type memberState struct {
	id          rangedesc.NodeID
	incarnation uint64
	live        bool
}

type storeState struct {
	replica.Store
	incarnation uint64
	downSince   time.Time // Zero while it is live.
	probation   probation
}

// NewDirectory returns the directory of whoever greets with hello.
func NewDirectory(hello wire.Hello) *Directory {
	return &Directory{hello: hello, nodes: map[rangedesc.NodeID]wire.NodeInfo{}, stores: map[rangedesc.StoreID]storeState{}}
}

// Hello returns the greeting of the node or client that owns the directory.
func (d *Directory) Hello() wire.Hello {
	d.mu.RLock()
	defer d.mu.RUnlock()
	return d.hello
}

// Join binds a client to the cluster that it first reaches.
func (d *Directory) Join(cluster string) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.hello.Cluster = cmp.Or(d.hello.Cluster, cluster)
}

// Record returns the newest cluster record seen. It is shared, and read-only.
func (d *Directory) Record() wire.Record {
	d.mu.RLock()
	defer d.mu.RUnlock()
	return d.record
}

// Snapshot returns the whole directory, with its nodes in order.
func (d *Directory) Snapshot() wire.Directory {
	d.mu.RLock()
	defer d.mu.RUnlock()
	nodes := make([]wire.NodeInfo, len(d.order))
	for i, node := range d.order {
		nodes[i] = d.nodes[node.id]
	}
	return wire.Directory{Nodes: nodes, Record: d.record}
}

// members returns the nodes in order. The slice is read-only.
func (d *Directory) members() []memberState {
	d.mu.RLock()
	defer d.mu.RUnlock()
	return d.order
}

// Size returns how many nodes it knows of.
func (d *Directory) Size() int { return len(d.members()) }

// Node returns what a node last said of itself.
func (d *Directory) Node(id rangedesc.NodeID) (wire.NodeInfo, bool) {
	d.mu.RLock()
	defer d.mu.RUnlock()
	info, known := d.nodes[id]
	return info, known
}

// Addr implements transport.Roster.
func (d *Directory) Addr(id rangedesc.NodeID) (string, bool) {
	info, known := d.Node(id)
	return info.Addr, known
}

// Misses returns the nodes that are not live, in order.
func (d *Directory) Misses() (nodes []rangedesc.NodeID) {
	for _, node := range d.members() {
		if !node.live {
			nodes = append(nodes, node.id)
		}
	}
	return nodes
}

// Nearness is how many tiers of locality two nodes share. It is greatest for a node and itself.
func (d *Directory) Nearness(a, b rangedesc.NodeID) int {
	if a == b {
		return math.MaxInt
	}
	d.mu.RLock()
	defer d.mu.RUnlock()
	return placement.SharedTiers(d.nodes[a].Locality, d.nodes[b].Locality)
}

// IndexNodes returns the nodes that keep the index of ranges: the first few to have joined of those that are
// live and staying. There are none while a node of protocol 1, which publishes nothing, may lead.
func (d *Directory) IndexNodes() (nodes []wire.NodeInfo) {
	const copies = 5 // So that the index outlives all the replicas of a range, and Status can still name that.
	d.mu.RLock()
	defer d.mu.RUnlock()
	if d.record.Protocol < 2 {
		return nil
	}
	for _, m := range d.record.Stores {
		node := d.nodes[m.Node]
		listed := slices.ContainsFunc(nodes, func(other wire.NodeInfo) bool { return other.Node == m.Node })
		if node.Live && !node.Closing && !m.Draining && !m.Barred && !listed {
			nodes = append(nodes, node)
		}
		if len(nodes) == copies {
			break
		}
	}
	return nodes
}

// Relays returns the other live nodes that say that they reach a node, and can pass a request on.
// A client also gets those that are not live, since it may have heard so from across a partition.
func (d *Directory) Relays(to rangedesc.NodeID) (relays []wire.NodeInfo) {
	d.mu.RLock()
	defer d.mu.RUnlock()
	for id, node := range d.nodes {
		if id != to && id != d.hello.From && (node.Live || d.hello.From == 0) && node.Protocol >= 2 && !node.Closing && !slices.Contains(node.Misses, to) {
			relays = append(relays, node)
		}
	}
	return relays
}

// SnapshotRate returns the lowest limit on snapshots of any node that is live, or zero.
func (d *Directory) SnapshotRate() (rate int64) {
	d.mu.RLock()
	defer d.mu.RUnlock()
	for _, node := range d.nodes {
		if node.Live {
			rate = learner.LowerRate(rate, node.SnapshotRate)
		}
	}
	return rate
}

// Store implements store.Liveness.
func (d *Directory) Store(id rangedesc.StoreID) (s replica.Store, incarnation uint64, known bool) {
	d.mu.RLock()
	defer d.mu.RUnlock()
	state, known := d.stores[id]
	return state.Store, state.incarnation, known
}

// Replicas returns how many a store last said that it has.
func (d *Directory) Replicas(id rangedesc.StoreID) int64 {
	d.mu.RLock()
	defer d.mu.RUnlock()
	info, _ := storeInfo(d.nodes[d.stores[id].Node], id)
	return info.Replicas
}

// Learn takes what is newer in another's directory. A node judges for itself
// who is live, and a client takes the other's word. On a node, news at second hand
// may mark a store as stale, but only Report clears the mark.
func (d *Directory) Learn(other wire.Directory) {
	d.update(func() (changed bool) {
		if other.Record.Version > d.record.Version {
			d.record = other.Record
			changed = true
		}
		for _, info := range other.Nodes {
			old, known := d.nodes[info.Node]
			switch {
			case info.Node < 1 || info.Node == d.hello.From || info.Incarnation < old.Incarnation:
				continue
			case d.hello.From == 0: // A client.
			case !known || info.Incarnation > old.Incarnation:
				info.Live = false
				info, _ = withStale(info, old.Stores) // The new run may be the old copy's.
			default:
				changed = d.markStale(info.Node, info.Stores) || changed
				continue
			}
			d.nodes[info.Node] = info
			changed = true
		}
		return changed
	})
	d.mu.Lock()
	defer d.mu.Unlock()
	for i, down := range other.Down {
		id, since := rangedesc.StoreID(i+1), time.Now().Add(-down)
		if s := d.stores[id]; d.hello.From == 0 && down > 0 && since.Before(s.downSince) {
			s.downSince = since
			d.stores[id] = s
		}
	}
}

// markStale marks a node's stores that are stale in news, and reports whether any
// was not yet. A live node speaks for itself, and is left alone. The caller holds mu.
func (d *Directory) markStale(id rangedesc.NodeID, news []wire.StoreInfo) bool {
	if d.nodes[id].Live {
		return false
	}
	info, changed := withStale(d.nodes[id], news)
	if changed {
		d.nodes[id] = info
	}
	return changed
}

// withStale returns node with each store marked that is stale in news. It does not
// write to node.Stores, which snapshots share.
func withStale(node wire.NodeInfo, news []wire.StoreInfo) (_ wire.NodeInfo, changed bool) {
	for _, told := range news {
		i := slices.IndexFunc(node.Stores, func(s wire.StoreInfo) bool { return s.Store == told.Store })
		if !told.Stale || i < 0 || node.Stores[i].Stale {
			continue
		}
		node.Stores = slices.Clone(node.Stores)
		node.Stores[i].Stale = true
		node.Stores[i].Failure = told.Failure
		changed = true
	}
	return node, changed
}

// Report records what a node says of itself, and reports whether that raised Changed.
func (d *Directory) Report(info wire.NodeInfo) (changed bool) {
	defer d.Heard.Raise()
	d.mu.Lock()
	defer d.mu.Unlock()
	old, known := d.nodes[info.Node]
	if known && info.Incarnation < old.Incarnation {
		return false
	}
	d.nodes[info.Node] = info
	if known && !differsInHealth(info, old) {
		return false
	}
	for _, m := range d.record.Stores {
		if m.Node == info.Node {
			d.restate(m)
		}
	}
	d.summarise()
	d.Changed.Raise()
	return true
}

// differsInHealth passes over the figures that change with each report.
func differsInHealth(a, b wire.NodeInfo) bool {
	return a.Incarnation != b.Incarnation || a.Protocol != b.Protocol || a.Live != b.Live || a.Closing != b.Closing || a.Directed != b.Directed ||
		!slices.EqualFunc(a.Stores, b.Stores, func(a, b wire.StoreInfo) bool {
			return a.Store == b.Store && a.Failure == b.Failure && a.Stale == b.Stale && slices.Equal(a.Broken, b.Broken) && slices.Equal(a.Stuck, b.Stuck)
		})
}

// update calls change with mu held. If that returns true, update works out each store's
// state again and raises Changed.
func (d *Directory) update(change func() bool) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if !change() {
		return
	}
	maps.DeleteFunc(d.stores, func(id rangedesc.StoreID, _ storeState) bool {
		_, member := d.record.Member(id) // A recovery may have lost the latest joins.
		return !member
	})
	for _, m := range d.record.Stores {
		d.restate(m)
	}
	d.summarise()
	d.Changed.Raise()
}

// restate works out a store's state from its node's report. The caller holds mu.
func (d *Directory) restate(m wire.Member) {
	node, old := d.nodes[m.Node], d.stores[m.Store]
	info, reported := storeInfo(node, m.Store)
	state := storeState{incarnation: node.Incarnation, probation: old.probation}
	state.Store = replica.Store{Node: m.Node, Live: node.Live && reported && info.Failure == "" && !m.Gone() && !m.Sealed, SnapshotRate: node.SnapshotRate}
	if !state.Live {
		state.downSince = cmp.Or(old.downSince, time.Now())
	} else if !old.Live || old.incarnation != state.incarnation {
		state.probation.noteReturn(time.Now())
	}
	d.stores[m.Store] = state
}

func storeInfo(node wire.NodeInfo, id rangedesc.StoreID) (wire.StoreInfo, bool) {
	if i := slices.IndexFunc(node.Stores, func(s wire.StoreInfo) bool { return s.Store == id }); i >= 0 {
		return node.Stores[i], true
	}
	return wire.StoreInfo{Store: id}, false
}

// Store is all that is known of one store.
type Store struct {
	wire.Member
	Info wire.StoreInfo
	Host wire.NodeInfo
	Live bool
	// DownSince is when this node last saw it live, or else first heard of it.
	DownSince time.Time
}

// Refresh updates s from the report of its node, which has just answered.
func (s *Store) Refresh(host wire.NodeInfo) {
	s.Host = host
	if info, reported := storeInfo(host, s.Store); reported {
		s.Info = info
		s.Live = info.Failure == "" && !s.Gone()
	}
}

// Stores returns every store that has ever joined, in order.
func (d *Directory) Stores() []Store {
	d.mu.RLock()
	defer d.mu.RUnlock()
	stores := make([]Store, len(d.record.Stores))
	for i, m := range d.record.Stores {
		state := d.stores[m.Store]
		stores[i] = Store{Member: m, Host: d.nodes[m.Node], Live: state.Live, DownSince: state.downSince}
		stores[i].Info, _ = storeInfo(stores[i].Host, m.Store)
	}
	return stores
}

// Digest is equal for two directories that have nothing to teach each other.
func (d *Directory) Digest() uint64 {
	d.mu.RLock()
	defer d.mu.RUnlock()
	return d.digest
}

// summarise forgets retired nodes, and sets order and digest. The caller holds mu.
func (d *Directory) summarise() {
	d.order = make([]memberState, 0, len(d.nodes))
	buf := binary.AppendUvarint(nil, d.record.Version)
	retired := d.record.RetiredNodes()
	for _, id := range slices.Sorted(maps.Keys(d.nodes)) {
		n := d.nodes[id]
		// A node goes on sending heartbeats to a retired peer that is live, which is how that learns of it.
		if retired[id] && id != d.hello.From && (!n.Live || d.hello.From == 0) {
			delete(d.nodes, id)
			continue
		}
		d.order = append(d.order, memberState{id: id, incarnation: n.Incarnation, live: n.Live})
		if retired[id] {
			continue
		}
		buf = binary.AppendUvarint(binary.AppendVarint(buf, int64(id)), n.Incarnation)
		for _, s := range n.Stores {
			if s.Stale {
				buf = binary.AppendVarint(buf, -int64(s.Store)) // Negative, so that it cannot pass for a node.
			}
		}
	}
	hash := fnv.New64a()
	hash.Write(buf)
	d.digest = hash.Sum64()
}
