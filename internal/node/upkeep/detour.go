package upkeep

import (
	"slices"
	"time"

	"github.com/rangekit/rangekit/internal/cluster"
	"github.com/rangekit/rangekit/rangedesc"
	"github.com/rangekit/rangekit/scatter"
)

const (
	detourReason = "move the leader round a broken link"
	// detourEvery is how often a node may hand one range over for that. The heir may see things
	// otherwise, and hand it straight back.
	detourEvery = 30 * time.Second
)

// detour is the way round this node's broken links. A leader cannot fill a store that it does
// not reach, so it passes such work to a voter that does. It is zero if no link is broken.
type detour struct {
	view *cluster.View       // The cluster as the stores in via see it.
	via  []rangedesc.StoreID // Those that reach every node that others do and this one does not.
}

func findDetour(directory *cluster.Directory, policy cluster.Policy, now time.Time) (d detour) {
	stores := directory.Stores()
	var common []rangedesc.NodeID // The nodes that reach all that are cut off, of those seen so far.
	for i, s := range stores {
		if !cutOff(s, now) {
			continue
		}
		if relays := relaysAmong(directory, s.Node, common); relays != nil {
			common = relays
			stores[i].Live = s.Info.Failure == "" && !s.Sealed
		}
	}
	if common == nil {
		return d
	}
	for _, s := range stores {
		if slices.Contains(common, s.Node) {
			d.via = append(d.via, s.Store)
		}
	}
	d.view = cluster.NewView(policy, stores, now)
	return d
}

// cutOff reports whether a store is out of this node's reach, and whether its peers know that by now.
// A node is taken to reach all that it does not say it misses. It says nothing of one that is gone, or
// that it has never heard from. Without this care, two nodes would pass a range back and forth.
func cutOff(s cluster.Store, now time.Time) bool {
	return !s.Host.Live && s.Host.Node != 0 && !s.Gone() && now.Sub(s.DownSince) >= cluster.LiveFor
}

// relaysAmong returns the candidates that reach a node. Nil candidates stand for all nodes.
func relaysAmong(directory *cluster.Directory, to rangedesc.NodeID, candidates []rangedesc.NodeID) (relays []rangedesc.NodeID) {
	for _, relay := range directory.Relays(to) {
		if candidates == nil || slices.Contains(candidates, relay.Node) {
			relays = append(relays, relay.Node)
		}
	}
	return relays
}

// same reports whether planning by either gives the same.
func (d detour) same(other detour) bool {
	return slices.Equal(d.via, other.via) && (len(d.via) == 0 || slices.EqualFunc(d.view.Stores, other.view.Stores, sameHealth))
}

// noteDetour is for a task, which runs without the planner's lock.
func (p *planner) noteDetour(id rangedesc.RangeID) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.detoured[id] = time.Now().Add(detourEvery)
}

// heir returns the voter that r should be led by, or zero.
func (d detour) heir(r scatter.Range, avoid []rangedesc.StoreID) rangedesc.StoreID {
	for _, id := range r.Desc.Placement(r.Leader).Voters {
		if slices.Contains(d.via, id) && d.view.Store(id).Live && !slices.Contains(avoid, id) {
			return id
		}
	}
	return 0
}
