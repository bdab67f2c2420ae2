package upkeep

import (
	"slices"
	"time"

	"github.com/rangekit/rangekit/internal/cluster"
	"github.com/rangekit/rangekit/rangedesc"
	"github.com/rangekit/rangekit/scatter"
)

// detour is the way round this node's broken links. A leader cannot fill a store that it does
// not reach, so it passes such work to a voter that does. It is zero if no link is broken.
type detour struct {
	view *cluster.View       // The cluster as the stores in via see it.
	via  []rangedesc.StoreID // Those that reach every node that others do and this one does not.
}

func findDetour(directory *cluster.Directory, policy cluster.Policy, now time.Time) (d detour) {
	stores := directory.Stores()
	var relays []rangedesc.NodeID
	cut := false
	for i, s := range stores {
		if s.Host.Live || s.Node == 0 {
			continue
		}
		var reach []rangedesc.NodeID
		for _, relay := range directory.Relays(s.Node) {
			if !cut || slices.Contains(relays, relay.Node) {
				reach = append(reach, relay.Node)
			}
		}
		if len(reach) > 0 {
			relays, cut = reach, true
			stores[i].Live = s.Info.Failure == ""
		}
	}
	if !cut {
		return d
	}
	for _, s := range stores {
		if slices.Contains(relays, s.Node) {
			d.via = append(d.via, s.Store)
		}
	}
	d.view = cluster.NewView(policy, stores, now)
	return d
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
