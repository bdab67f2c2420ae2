package cluster

import (
	"errors"
	"testing"

	"github.com/rangekit/rangekit/internal/base"
	"github.com/rangekit/rangekit/internal/wire"
	"github.com/rangekit/rangekit/rangedesc"
)

func hearsay(version, incarnation uint64, addr string) wire.Directory {
	return wire.Directory{
		Record: wire.Record{Version: version, Stores: []wire.Member{{Node: 1, Store: 1}}},
		Nodes:  []wire.NodeInfo{{Node: 1, Incarnation: incarnation, Addr: addr, Live: true, Stores: []wire.StoreInfo{{Store: 1}}}},
	}
}

func TestLearnKeepsTheNewest(t *testing.T) {
	for self, trusting := range map[rangedesc.NodeID]bool{0: true, 2: false} {
		d := NewDirectory(wire.Hello{From: self})
		d.Learn(hearsay(2, 5, "first"))
		d.Learn(hearsay(3, 6, "newest"))
		d.Learn(hearsay(1, 4, "oldest"))
		if addr, _ := d.Addr(1); addr != "newest" || d.Record().Version != 3 {
			t.Errorf("%v has the address %q and record %d", self, addr, d.Record().Version)
		}
		if s, _, _ := d.Store(1); s.Live != trusting {
			t.Errorf("%v has live=%v: only a client takes another's word", self, s.Live)
		}
	}
}

func TestBarredStoreIsNeitherAdmittedNorLive(t *testing.T) {
	d, news := NewDirectory(wire.Hello{}), hearsay(1, 1, "")
	news.Record.Stores[0].Barred = true
	d.Learn(news)
	if err := d.Admit(&wire.Hello{Stores: []rangedesc.StoreID{2, 1}}); !errors.Is(err, base.ErrBarred) || d.Stores()[0].Live {
		t.Errorf("got %v and %+v", err, d.Stores())
	}
	if err := d.Admit(&wire.Hello{Stores: []rangedesc.StoreID{2}}); err != nil {
		t.Errorf("a store that is newer than the record: %v", err)
	}
}
