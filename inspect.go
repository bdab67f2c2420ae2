package rangekit

import (
	"context"
	"time"

	"github.com/rangekit/rangekit/internal/base"
	"github.com/rangekit/rangekit/internal/cluster"
	"github.com/rangekit/rangekit/internal/cluster/route"
	"github.com/rangekit/rangekit/internal/wire"
	"github.com/rangekit/rangekit/rangedesc"
)

// RangeInfo is a range as its leader has it.
type RangeInfo struct {
	Desc   rangedesc.Descriptor
	Leader rangedesc.StoreID
	Bytes  int64 // The length of its keys and values: an estimate, within a tenth once it is quiet.
	// ResultBytes is the size of the results that it keeps for request IDs. It counts
	// with Bytes towards a split.
	ResultBytes int64
}

// String gives the form: r1 [min, max) gen=1 s1* s2 s3, with a star on the leader.
func (r RangeInfo) String() string { return r.Desc.StringLedBy(r.Leader) }

// Ranges returns the ranges that overlap span, in key order, each as it was at
// some moment during the call. If some stay without a leader for 7 s, it fails
// with [ErrUnavailable] and still returns what it found, with Leader zero for those.
func (c *Client) Ranges(ctx context.Context, span rangedesc.Span) ([]RangeInfo, error) {
	reports, err := c.router.Ranges(ctx, span)
	var ranges []RangeInfo
	for _, report := range reports {
		ranges = append(ranges, RangeInfo(route.RangeOf(report)))
	}
	return ranges, err
}

// StoreInfo is a store. The figures of one that is not live are the last heard.
type StoreInfo struct {
	ID       rangedesc.StoreID
	Node     rangedesc.NodeID
	Addr     string
	Locality string
	Live     bool
	Dead     bool   // It has been silent for Policy.DeadAfter or is an old copy, so its replicas are being replaced.
	Draining bool   // See Client.Drain.
	Retired  bool   // It may never return: a recovery gave it up.
	Failure  string // Why it is not live though its node is up, or why it is refused.

	// DrainFrom is how many replicas it had when its drain began, or zero if that is not known.
	DrainFrom int

	Version string // Its node's [Version]. Empty if that does not answer, or is too old to say.
	// Protocol is the newest that its node speaks, and MachineVersion is its node's option.
	Protocol, MachineVersion int

	// CertificateExpires is when its node's certificate does. It is zero without TLS.
	CertificateExpires time.Time

	Replicas, Leaders   int
	Bytes               int64  // Of the keys and values in its replicas.
	Capacity, Available uint64 // Of its file system.
	Load                Load   // Of its replicas. A write counts on each store that applies it.
}

// CertificateExpiresSoon reports whether the node's certificate has two weeks left, or less.
// Once it has none, the store is not live.
func (s StoreInfo) CertificateExpiresSoon() bool { return base.ExpiresSoon(s.CertificateExpires) }

// Stores returns every store that has joined, in order of ID, but for those given to Retire.
func (c *Client) Stores(ctx context.Context) ([]StoreInfo, error) {
	view, stores, err := c.router.View(ctx)
	return storeInfos(view, stores), err
}

func storeInfos(view *cluster.View, stores []cluster.Store) (infos []StoreInfo) {
	for _, s := range stores {
		if s.Retired {
			continue
		}
		var expires time.Time
		if s.Host.CertificateExpires != 0 {
			expires = time.Unix(s.Host.CertificateExpires, 0).UTC()
		}
		infos = append(infos, StoreInfo{
			CertificateExpires: expires,
			ID:                 s.Store, Node: s.Node, Addr: s.Host.Addr, Locality: s.Host.Locality,
			Live: s.Live, Dead: view.Store(s.Store).Dead, Draining: s.Draining, Failure: s.Info.Failure,
			Retired: s.Barred, DrainFrom: int(s.DrainFrom), Version: s.Host.Version,
			Protocol: int(wire.Speaks(s.Host.Protocol)), MachineVersion: int(s.Host.MachineVersion),
			Replicas: int(s.Info.Replicas), Leaders: int(s.Info.Leaders), Bytes: s.Info.Bytes,
			Capacity: s.Info.Capacity, Available: s.Info.Available, Load: loadOf(s.Info.Load),
		})
	}
	return infos
}
