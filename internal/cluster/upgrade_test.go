package cluster

import (
	"testing"

	"github.com/rangekit/rangekit/internal/wire"
	"github.com/rangekit/rangekit/rangedesc"
)

func TestWhichUpgradeTheLeaderTakes(t *testing.T) {
	asked := wire.Upgrade{Protocol: 2, Machine: "m", Stores: 2}
	stores := []Store{
		{Store: 1, Host: wire.NodeInfo{Protocol: 2}},
		{Store: 2}, // Of protocol 1.
	}
	for name, c := range map[string]struct {
		own     *wire.Upgrade
		replica rangedesc.StoreID
		taken   bool
	}{
		"one that it would ask for itself":    {&asked, 1, true},
		"one that it finds too early":         {nil, 1, false},
		"one for another machine":             {&wire.Upgrade{Protocol: 2, Machine: "other", Stores: 2}, 1, false},
		"one that an old replica would get":   {&asked, 2, false},
		"one that an unknown store would get": {&asked, 3, false},
	} {
		desc := rangedesc.Descriptor{RangeID: 1, Replicas: []rangedesc.Replica{{StoreID: c.replica}}}
		if err := CheckUpgrade(asked, c.own, desc, stores); (err == nil) != c.taken {
			t.Errorf("%s got %v", name, err)
		}
	}
}
