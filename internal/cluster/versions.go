package cluster

import (
	"math"
	"slices"
	"time"

	"github.com/cockroachdb/errors"

	"github.com/rangekit/rangekit/internal/base"
	"github.com/rangekit/rangekit/internal/wire"
	"github.com/rangekit/rangekit/rangedesc"
)

// GivenUp reports whether the operator expects no more of a store: it is gone for good, or was
// drained and is down.
func (s Store) GivenUp() bool { return s.Gone() || s.Draining && !s.Live }

// MachineVersion returns the lowest machine version that the stores' nodes last reported,
// leaving out those that are given up. A node that has reported none counts as zero.
func MachineVersion(stores []Store) int {
	lowest := int64(math.MaxInt)
	for _, s := range stores {
		if !s.GivenUp() {
			lowest = min(lowest, s.Host.MachineVersion)
		}
	}
	if lowest == math.MaxInt {
		return 0
	}
	return int(lowest)
}

// Upgrade returns the change that moves the cluster on to this version's protocol,
// or nil if it is there or some node is not ready. It does not wait for a store that
// is given up or dead, which is refused if it comes back with an older version.
// The change must also pass CheckUpgrade.
//
// Nodes with different machines refuse each other. So each must be live, which
// shows that it runs machine, or a name could be recorded that it never agreed to.
func Upgrade(record wire.Record, stores []Store, machine string, now time.Time) *wire.Upgrade {
	if record.Protocol >= wire.NewestProtocol {
		return nil
	}
	policy := Effective(record.Policy)
	for _, s := range stores {
		gone := !s.Host.Live && (s.GivenUp() || policy.Dead(s, now))
		if !gone && (!s.Host.Live || s.Host.Protocol < wire.NewestProtocol) {
			return nil
		}
	}
	return &wire.Upgrade{Protocol: wire.NewestProtocol, Machine: machine, Stores: int32(len(stores))}
}

// CheckUpgrade is how the leader of range 1, which desc describes, judges another
// node's Upgrade. That node may be cut off from an old one, and take it for dead.
//
// Even a dead node holds the upgrade up while it has a replica of range 1. If it
// does get the entry, it will reject what the other replicas apply.
func CheckUpgrade(asked wire.Upgrade, own *wire.Upgrade, desc rangedesc.Descriptor, stores []Store) error {
	if own == nil || *own != asked {
		return errors.Newf("%w: the leader of %v does not find every node ready for the upgrade", base.ErrInvalidChange, desc.RangeID)
	}
	for _, r := range desc.Replicas {
		upgraded := func(s Store) bool { return s.Store == r.StoreID && s.Host.Protocol >= asked.Protocol }
		if !slices.ContainsFunc(stores, upgraded) {
			return errors.Newf("%w: %v has a replica on %v, whose node does not speak protocol %d", base.ErrInvalidChange, desc.RangeID, r.StoreID, asked.Protocol)
		}
	}
	return nil
}
