package node

import (
	"context"
	"time"

	"github.com/rangekit/rangekit/internal/base"
	"github.com/rangekit/rangekit/internal/errs"
)

// Healthy returns nil while the node runs and its stores make progress. It leaves out those
// that did not open or were disowned, since a restart would not mend them.
func (n *Node) Healthy() error {
	if n.ctx.Err() != nil {
		return errs.Errorf("the node is %w", base.ErrClosed)
	}
	var failures []error
	for _, s := range n.Stores {
		if info := s.Info(); info.Failure != "" && !info.Stale {
			failures = append(failures, errs.Errorf("%v is %w: %s", s.ID(), base.ErrUnavailable, info.Failure))
		}
	}
	return errs.Join(failures...)
}

// Ready returns nil if the node is fit to serve, and its replicas have caught up.
func (n *Node) Ready(ctx context.Context) error {
	if err := n.fit(); err != nil {
		return err
	}
	ctx, cancel := n.untilLeaving(ctx)
	defer cancel()
	verdict := n.prober.Probe(ctx)
	if err := n.fit(); err != nil { // The probe may have taken seconds.
		return err
	}
	return verdict
}

// fit is the part of Ready that needs no peer.
func (n *Node) fit() error {
	if err := n.Healthy(); err != nil {
		return err
	}
	if n.leaving.Err() != nil {
		return errs.Mark(errs.Errorf("the node is closing"), base.ErrClosed)
	}
	if expires := n.certificate.expires.Load(); expires != 0 && time.Now().Unix() >= expires {
		return errs.Errorf("the node is %w: its certificate has expired", base.ErrUnavailable)
	}
	return nil
}
