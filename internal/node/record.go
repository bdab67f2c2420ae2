package node

import (
	"context"

	"github.com/rangekit/rangekit/internal/base"
	"github.com/rangekit/rangekit/internal/cluster"
	"github.com/rangekit/rangekit/internal/errs"
	"github.com/rangekit/rangekit/internal/storage/store"
	"github.com/rangekit/rangekit/internal/wire"
)

// record returns the encoded cluster record, after any change that args has. r is
// the leader of range 1.
func (n *Node) record(ctx context.Context, r *store.Range, args *wire.Admin) ([]byte, error) {
	record, err := r.Record(ctx)
	if err != nil {
		return nil, err
	}
	if args.Record != nil {
		record, err = n.changeRecord(ctx, r, record, args)
		if err != nil {
			return nil, err
		}
	}
	n.monitor.Learn(wire.Directory{Record: record})
	return wire.Encode(&record), nil
}

func (n *Node) changeRecord(ctx context.Context, r *store.Range, before wire.Record, args *wire.Admin) (after wire.Record, err error) {
	change := *args.Record
	if speaks := wire.Speaks(args.Protocol); change.Join != nil && speaks < before.Protocol {
		return after, errs.Mark(cluster.TooOld("the joining node", speaks, before.Protocol), base.ErrInvalidRequest)
	}
	if u := change.Upgrade; u != nil && (u.Protocol > wire.NewestProtocol || u.Machine == "") {
		return after, errs.Errorf("%w: an upgrade to protocol %d with the machine %q", base.ErrInvalidRequest, u.Protocol, u.Machine)
	}
	if u := change.Upgrade; u != nil {
		if u.Protocol <= before.Protocol {
			return before, nil // Another node got in first.
		}
		if err := n.checkUpgrade(*u, before, r.Status().Desc); err != nil {
			return after, err
		}
	}
	if change.Drain != 0 {
		change.DrainFrom = n.monitor.Replicas(change.Drain)
	}
	if before.Protocol < 2 { // A replica of protocol 1 would pass over these.
		change.Edit, change.DrainFrom = nil, 0
		change.Seal, change.Retire = 0, 0
	}
	if change.Policy != nil {
		policy, err := cluster.Normalise(*change.Policy)
		if err != nil {
			return after, err
		}
		if policy.IgnoreLoad && before.Protocol < 2 {
			return after, errs.Errorf("%w: IgnoreLoad must wait until every node of the cluster has been upgraded, and load plays no part until then", base.ErrInvalidChange)
		}
		change.Policy = &policy
	}
	result, err := r.Write(ctx, &wire.Command{Record: &change})
	if err != nil {
		return after, err
	}
	err = after.Unmarshal(result)
	return after, err
}
