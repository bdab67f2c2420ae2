package cluster

import (
	"errors"
	"log/slog"
	"testing"
	"time"

	"github.com/rangekit/rangekit/internal/base"
	"github.com/rangekit/rangekit/internal/wire"
	"github.com/rangekit/rangekit/rangedesc"
	"github.com/rangekit/rangekit/replica/raftgroup"
)

// witness returns the monitor of n1, which has heard s2 make 5 syncs in its first run.
// n2 also has s3.
func witness() *Monitor {
	seen := []wire.Sighting{{Store: 2, Run: wire.Run{Number: 1, Token: 7, Syncs: 5}}}
	host := &member{mesh: new(mesh), told: map[rangedesc.NodeID]bool{}}
	host.Monitor = NewMonitor(NewDirectory(wire.Hello{From: 1, Token: 1}), host, seen, slog.New(slog.DiscardHandler))
	host.Learn(wire.Directory{
		Record: wire.Record{Version: 1, Stores: []wire.Member{{Node: 1, Store: 1}, {Node: 2, Store: 2}, {Node: 2, Store: 3}}},
		Nodes:  []wire.NodeInfo{{Node: 2, Incarnation: 1, Stores: []wire.StoreInfo{{Store: 2}, {Store: 3}}}},
	})
	return host.Monitor
}

// restartedAfter is the greeting of n2, if the first run of s2 ended after so many syncs.
func restartedAfter(syncs uint64) *wire.Hello {
	runs := []wire.Run{{Number: 1, Token: 7, Syncs: syncs}, {Number: 2, Token: 8}}
	return &wire.Hello{From: 2, Newest: 2, Token: 8, Stores: []rangedesc.StoreID{2}, Lineages: []wire.Lineage{{Store: 2, Runs: runs}}}
}

func TestWhoseGreetingIsRefused(t *testing.T) {
	for name, c := range map[string]struct {
		peer    *wire.Hello
		refused bool
	}{
		"a restart":                      {restartedAfter(5), false},
		"an old copy":                    {restartedAfter(4), true},
		"a copy from before the upgrade": {&wire.Hello{From: 2, Stores: []rangedesc.StoreID{2}}, true},
		"a store that is not upgraded":   {&wire.Hello{From: 2, Stores: []rangedesc.StoreID{3}}, false},
		"this node":                      {&wire.Hello{From: 1, Newest: 2, Token: 1}, false},
		"this node's twin":               {&wire.Hello{From: 1, Newest: 2, Token: 2}, true},
	} {
		err := witness().Vet(t.Context(), c.peer)
		if (err != nil) != c.refused || errors.Is(err, base.ErrStaleStore) != c.refused || errors.Is(err, base.ErrRefused) != c.refused {
			t.Errorf("%s got %v", name, err)
		}
	}
}

func TestRefusedCopyDoesNotCondemnAStoreThatIsLive(t *testing.T) {
	m := witness()
	original, _ := m.Node(2)
	original.Live = true
	m.Report(original)
	err := m.Vet(t.Context(), restartedAfter(4))
	if err == nil || m.Stores()[1].Info.Stale {
		t.Errorf("the copy got %v, and the store is %+v", err, m.Stores()[1])
	}
}

func TestStreamEndsOnceTheClusterLeavesItsProtocolBehind(t *testing.T) {
	m := witness()
	old := &wire.Hello{From: 2, Stores: []rangedesc.StoreID{3}}
	before := m.Hear(old, new(wire.RaftFrame))
	m.Learn(wire.Directory{Record: wire.Record{Version: 2, Protocol: 2}})
	after := m.Hear(old, new(wire.RaftFrame))
	if before != nil || !errors.Is(after, base.ErrRefused) {
		t.Errorf("got %v and then %v", before, after)
	}
}

func TestMessagesOfADisownedStoreDoNotCount(t *testing.T) {
	peer := restartedAfter(5)
	peer.Stores = append(peer.Stores, 3)
	frame := &wire.RaftFrame{Messages: []raftgroup.Message{{From: rangedesc.Replica{StoreID: 3}}, {From: rangedesc.Replica{StoreID: 2}}}}
	err := witness().Hear(peer, frame)
	if err != nil || len(frame.Messages) != 1 || frame.Messages[0].From.StoreID != 2 {
		t.Errorf("got %v, and the messages %+v", err, frame.Messages)
	}
}

func TestHeartbeatAloneTellsHowFarAStoreHasGot(t *testing.T) {
	m := witness()
	beat := &wire.Heartbeat{Info: wire.NodeInfo{Node: 2, Incarnation: 1, Stores: []wire.StoreInfo{{Store: 2, Syncs: 9}}}}
	err := m.Hear(restartedAfter(5), &wire.RaftFrame{Heartbeat: beat})
	if err != nil || m.memory.Seen(2).Syncs != 9 {
		t.Errorf("got %v, and it has heard %+v", err, m.memory.Seen(2))
	}
}

func TestUpgradeWaitsForAnUpgradedNodeThatIsDown(t *testing.T) {
	now := time.Now()
	refused := Store{Host: wire.NodeInfo{Protocol: wire.NewestProtocol}, DownSince: now} // It may run another machine.
	if got := Upgrade(wire.Record{}, []Store{refused}, "m", now); got != nil {
		t.Errorf("got %+v", got)
	}
}

func TestStoreThatARecoveryGaveUpHasNoMachineVersion(t *testing.T) {
	stores := []Store{{Live: true, Host: wire.NodeInfo{MachineVersion: 2}}, {Barred: true}}
	if got := MachineVersion(stores); got != 2 {
		t.Errorf("got %d", got)
	}
}
