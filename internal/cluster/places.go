package cluster

import (
	"slices"
	"time"

	"github.com/rangekit/rangekit/internal/cluster/placement"
	"github.com/rangekit/rangekit/internal/storage/store"
	"github.com/rangekit/rangekit/internal/wire"
)

const (
	// A cluster with fewer requests a second than busyRequests, and less cost than busyCost, has
	// no load worth moving anything for.
	busyRequests, busyCost = 1000, 20_000
	// A store counts on no more room than freeFactor times what is free. So it sheds replicas as
	// its disk fills, even with what is not its own, and yet is not upset by each change in that.
	freeFactor = 3
	// A disk with less than tightShare free is tight.
	tightShare = 0.15
)

// measures says which figures placement goes by.
type measures struct{ bytes, load bool }

// measures leaves both out while a node of protocol 1 is live, since that would move replicas back to even their counts.
func (p Policy) measures(stores []Store) measures {
	if slices.ContainsFunc(stores, func(s Store) bool { return s.Live && s.Host.Protocol < 2 }) {
		return measures{}
	}
	var sum wire.Load
	for _, s := range stores {
		if s.Live {
			sum = sum.Plus(s.Info.Load)
		}
	}
	busy := sum.Reads+sum.Writes/float64(p.Voters+p.NonVoters) >= busyRequests || sum.Cost() >= busyCost
	return measures{bytes: true, load: busy && !p.IgnoreLoad}
}

// places returns the stores as placement sees them at a moment.
func (p Policy) places(stores []Store, by measures, now time.Time) []placement.Store {
	places := make([]placement.Store, len(stores))
	for i, s := range stores {
		info, place := s.Info, &places[i]
		*place = placement.Store{
			ID: s.Store, Node: s.Node, Locality: s.Host.Locality, Live: s.Live && !s.Host.Closing, Dead: p.Dead(s, now),
			Draining: s.Draining, Full: store.Full(info.Capacity, info.Available),
			Replicas: int(info.Replicas), Leaders: int(info.Leaders),
		}
		if by.bytes {
			place.Bytes = info.Bytes
			place.Capacity = int64(min(info.Capacity, uint64(info.Bytes)+freeFactor*info.Available+1))
			place.Tight = float64(info.Available) < tightShare*float64(info.Capacity)
		}
		if by.load {
			place.Load = info.Load.Cost()
		}
	}
	return places
}
