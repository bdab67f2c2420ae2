package cluster

import (
	"errors"
	"testing"
	"time"

	"github.com/rangekit/rangekit/internal/base"
	"github.com/rangekit/rangekit/internal/wire"
)

func TestWhomAnUpgradeWaitsFor(t *testing.T) {
	now := time.Now()
	upgraded := Store{Live: true, Host: wire.NodeInfo{Live: true, Protocol: wire.NewestProtocol}}
	for name, c := range map[string]struct {
		other Store
		waits bool
	}{
		"an upgraded node":           {upgraded, false},
		"an old node":                {Store{Live: true, Host: wire.NodeInfo{Live: true}}, true},
		"an old node that is down":   {Store{DownSince: now}, true},
		"an old node's failed store": {Store{Host: wire.NodeInfo{Live: true}, DownSince: now.Add(-time.Hour)}, true},
		"a dead node":                {Store{DownSince: now.Add(-time.Hour)}, false},
		"a retired node":             {Store{Draining: true, DownSince: now}, false},
	} {
		if got := Upgrade(wire.Record{}, []Store{upgraded, c.other}, "m", now); (got == nil) != c.waits {
			t.Errorf("beside %s, got %+v", name, got)
		}
	}
}

func TestOldNodeIsRefusedOnceTheClusterHasMovedOnButNotAnOldClient(t *testing.T) {
	d := NewDirectory(wire.Hello{From: 1})
	node, client := &wire.Hello{Oldest: 1, From: 2}, &wire.Hello{Oldest: 1}
	before := d.Admit(node)
	d.Learn(wire.Directory{Record: wire.Record{Version: 1, Protocol: 2}})
	if after := d.Admit(node); before != nil || !errors.Is(after, base.ErrRefused) || d.Admit(client) != nil {
		t.Errorf("the node got %v and then %v, and the client %v", before, after, d.Admit(client))
	}
}

func TestRequestIDsExpireByTheSlowestClock(t *testing.T) {
	inMesh(t, 2, func(t *testing.T, m *mesh) {
		m.members[2].stop()
		slow := wire.Heartbeat{Info: m.members[2].info, Stamp: time.Hour, Clock: time.Now().Add(-time.Hour).UnixNano()}
		m.members[1].receive(&wire.Hello{From: 2}, &slow)
		if behind := time.Since(m.members[1].SlowestClock()); behind != time.Hour {
			t.Errorf("the slowest clock is %v behind", behind)
		}
		pass(base.IDRetention)
		if behind := time.Since(m.members[1].SlowestClock()); behind != 0 {
			t.Errorf("a node that has long gone holds the clock %v back", behind)
		}
	})
}
