package cluster

import (
	"context"
	"slices"

	"github.com/cockroachdb/errors"

	"github.com/rangekit/rangekit/internal/base"
	"github.com/rangekit/rangekit/internal/errs"
	"github.com/rangekit/rangekit/internal/wire"
	"github.com/rangekit/rangekit/learner"
	"github.com/rangekit/rangekit/rangedesc"
)

// Greeting implements transport.Identity.
func (d *Directory) Greeting(rangedesc.NodeID) wire.Hello { return d.Hello() }

// Vet implements transport.Identity. A client keeps no memory of stores: see Monitor.Vet.
func (d *Directory) Vet(context.Context, *wire.Hello) error { return nil }

// Admit implements transport.Identity. It refuses a store that a recovery gave up, a node
// whose stores are all retired or that the cluster's protocol has left behind, and another state machine.
func (d *Directory) Admit(peer *wire.Hello) error {
	d.mu.RLock()
	defer d.mu.RUnlock()
	retired := len(peer.Stores) > 0
	for _, id := range peer.Stores {
		m, _ := d.record.Member(id)
		if m.Barred {
			return errs.Classify(base.ErrRefused, errors.Newf("%v %w: empty its directory to join as a new store", id, base.ErrBarred))
		}
		retired = retired && m.Retired
	}
	if retired {
		return errs.Classify(base.ErrRefused, &learner.StoreError{Store: peer.Stores[0], Err: base.ErrRetired})
	}
	if speaks := wire.Speaks(peer.Newest); peer.From != 0 && speaks < d.record.Protocol {
		return TooOld(peer.From.String(), speaks, d.record.Protocol)
	}
	if peer.Machine == "" { // It is a client, or speaks protocol 1.
		return nil
	}
	return CheckMachine(d.hello.Machine, peer.Machine, "its peer")
}

// Retired is why a retired store stops.
func Retired(id rangedesc.StoreID) error {
	return errs.Mark(&learner.StoreError{Store: id, Err: base.ErrRetired}, base.ErrStaleStore)
}

// HeedRetirement disowns the node's stores if err is a peer's word that they are retired. A node that
// was down or cut off at the time hears of it in no other way.
func (m *Monitor) HeedRetirement(err error) {
	own := m.Hello().Stores
	// This node's refusal of a retired peer has the same class, but names another store.
	if refused, named := errs.As[*learner.StoreError](err); named && errors.Is(err, base.ErrRetired) && slices.Contains(own, refused.Store) {
		for _, id := range own {
			m.host.Disown(id, Retired(id))
		}
	}
}

// TooOld is the refusal of a node that does not speak the cluster's protocol.
func TooOld(who string, speaks, needed uint32) error {
	return errs.Errorf("%w: %s speaks protocol %d, and the cluster has moved on to protocol %d: upgrade it", base.ErrRefused, who, speaks, needed)
}

// CheckMachine checks that this node's state machine is that of another party, if
// both have a name.
func CheckMachine(own, theirs, party string) error {
	if own == "" || theirs == "" || own == theirs {
		return nil
	}
	err := errs.Errorf("%w: this node runs %q, and %s runs %q. If that is this machine before its type was renamed or moved, set Options.MachineName to %q",
		base.ErrWrongMachine, own, party, theirs, theirs)
	return errs.Mark(err, base.ErrRefused)
}
