package cluster

import (
	"errors"
	"testing"

	"github.com/rangekit/rangekit/internal/base"
	"github.com/rangekit/rangekit/internal/wire"
	"github.com/rangekit/rangekit/rangedesc"
)

// accused is a host whose only store is in its first run.
type accused struct {
	Host
	why error
}

func (a *accused) Lineage(store rangedesc.StoreID) (wire.Lineage, bool) {
	return wire.Lineage{Store: store, Runs: []wire.Run{{Number: 1}}}, true
}

func (a *accused) Disown(_ rangedesc.StoreID, why error) { a.why = why }

func TestOnlyAMembersWordStopsAStoreForGood(t *testing.T) {
	stranger := &wire.Hello{From: 3, Newest: 2, Stores: []rangedesc.StoreID{4}, Lineages: []wire.Lineage{{Store: 4}}}
	for name, c := range map[string]struct {
		peer   *wire.Hello
		member bool
	}{
		"a member":                       {restartedAfter(5), true},
		"a stranger":                     {stranger, false},
		"a stranger with a member's IDs": {restartedAfter(4), false},
	} {
		m := witness()
		host := new(accused)
		m.host = host
		c.peer.Sightings = []wire.Sighting{{Store: 1, Run: wire.Run{Number: 2}}}
		refusal := m.Vet(t.Context(), c.peer)
		if !errors.Is(host.why, base.ErrStaleStore) || errors.Is(host.why, base.ErrTwin) == c.member {
			t.Errorf("on the word of %s, the store stopped with %v", name, host.why)
		}
		if (refusal == nil) != c.member || errors.Is(refusal, base.ErrTwin) {
			t.Errorf("%s got %v", name, refusal)
		}
	}
}
