package cluster

import (
	"time"

	"github.com/rangekit/rangekit/internal/cluster/placement"
	"github.com/rangekit/rangekit/internal/storage/store"
	"github.com/rangekit/rangekit/internal/wire"
)

// A cluster with fewer requests a second than busyRequests, and less cost than busyCost, has
// no load worth moving anything for.
const busyRequests, busyCost = 1000, 20_000

// Measures says which figures placement goes by, besides counts.
type Measures struct{ Bytes, Load bool }

// Busy reports whether load should play a part. Once it has lately, half as much keeps it so, or
// balancing would undo in one pass what was done for load in the last.
func (p Policy) Busy(stores []Store, lately bool) bool {
	var sum wire.Load
	for _, s := range stores {
		if s.Live {
			sum = sum.Plus(s.Info.Load)
		}
	}
	if lately {
		sum = sum.Times(2)
	}
	requests := sum.Reads + sum.Writes/float64(p.Voters+p.NonVoters)
	return !p.IgnoreLoad && (requests >= busyRequests || sum.Cost() >= busyCost)
}

// places returns the stores as placement sees them at a moment.
func (p Policy) places(stores []Store, by Measures, now time.Time) []placement.Store {
	places := make([]placement.Store, len(stores))
	for i, s := range stores {
		info, place := s.Info, &places[i]
		*place = placement.Store{
			ID: s.Store, Node: s.Node, Locality: s.Host.Locality, Live: s.Live && !s.Host.Closing, Dead: p.Dead(s, now),
			Draining: s.Draining, Full: store.Full(info.Capacity, info.Available),
			Replicas: int(info.Replicas), Leaders: int(info.Leaders),
		}
		if by.Bytes {
			place.Bytes = info.Bytes
			place.Capacity = int64(info.Capacity)
			place.Used = place.Capacity - int64(info.Available)
		}
		if by.Load {
			place.Load = info.Load.Cost()
		}
	}
	return places
}
