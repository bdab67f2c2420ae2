package node

import (
	"context"
	"slices"
	"time"

	"github.com/cockroachdb/errors"

	"github.com/rangekit/rangekit/internal/base"
	"github.com/rangekit/rangekit/internal/node/admin"
	"github.com/rangekit/rangekit/internal/storage/store"
	"github.com/rangekit/rangekit/internal/wire"
	"github.com/rangekit/rangekit/rangedesc"
	"github.com/rangekit/rangekit/replica"
	"github.com/rangekit/rangekit/replica/raftgroup"
)

// directedFor is how long balancing stays out of the way after a caller's move.
const directedFor = 10 * time.Second

// Raft implements transport.Handler.
func (n *Node) Raft(peer *wire.Hello, frame *wire.RaftFrame, size int) error {
	if peer != nil {
		if err := n.monitor.Hear(peer, frame); err != nil {
			return err
		}
	}
	for _, s := range n.Stores {
		if slices.ContainsFunc(frame.Messages, func(m raftgroup.Message) bool { return m.To.StoreID == s.ID() }) {
			s.Deliver(frame.Messages, size)
		}
	}
	return nil
}

// Snapshot implements transport.Handler.
func (n *Node) Snapshot(stream wire.Stream, h *wire.SnapshotHeader) {
	id, serve := h.To.StoreID, (*store.Store).ReceiveSnapshot
	if h.Delegation != nil {
		id, serve = h.Sender, (*store.Store).SendSnapshotFor
	}
	s, err := n.store(id)
	if err != nil {
		_ = stream.Send(wire.Encode(&wire.SnapshotReply{Error: wire.EncodeError(err)})) // The sender may have left.
		return
	}
	serve(s, stream, h)
}

func (n *Node) store(id rangedesc.StoreID) (*store.Store, error) {
	for _, s := range n.Stores {
		if s.ID() == id {
			return s, nil
		}
	}
	return nil, errors.Newf("%w: %v does not have store %v", base.ErrNotLeader, n.self.Node, id)
}

// Call implements transport.Handler and route.Local.
func (n *Node) Call(ctx context.Context, req *wire.Request) (resp wire.Response, err error) {
	if err := req.Validate(); err != nil {
		return resp, err
	}
	if req.Kind == wire.KindDirectory || req.Kind == wire.KindPoll { // It may wait for news, and must not hold up Close.
		var cancel context.CancelFunc
		ctx, cancel = n.untilLeaving(ctx)
		defer cancel()
	}
	if n.relays(req) {
		return n.Router.Relay(ctx, req)
	}
	to := req.Kind.Addressee()
	if to == wire.ToNode {
		return n.survey(ctx, req)
	}
	s, err := n.store(req.Store)
	if err != nil {
		return resp, err
	}
	if req.Mode != wire.FromLeader {
		return n.readNearby(ctx, s, req)
	}
	if to == wire.ToReplica {
		return callReplica(ctx, s, req)
	}
	var r *store.Range
	if req.Kind == wire.KindTxn || req.Kind == wire.KindDescribe || req.Kind == wire.KindAbort {
		r, err = s.FrozenLeader(ctx, req.Span.Start)
	} else {
		r, err = s.Leader(ctx, req.Span.Start)
	}
	if err != nil {
		return resp, err
	}
	if to == wire.ToOwner {
		report, err := n.operate(ctx, r, req)
		return wire.Response{Reports: []wire.Report{report}}, err
	}
	resp, err = n.callLeader(ctx, r, req)
	if err != nil && errors.Is(err, base.ErrSpansRanges) {
		resp.Reports = whereabouts(r) // So that the caller can cut its request to fit.
	}
	return resp, err
}

func (n *Node) relays(req *wire.Request) bool { return req.Onward != 0 && req.Onward != n.self.Node }

// untilLeaving returns a context that also ends when the node starts to close.
func (n *Node) untilLeaving(parent context.Context) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithCancel(parent)
	stop := context.AfterFunc(n.leaving, cancel)
	return ctx, func() {
		stop()
		cancel()
	}
}

// RangeOf implements transport.Handler.
func (n *Node) RangeOf(req *wire.Request) rangedesc.RangeID {
	if s, err := n.store(req.Store); err == nil {
		if r := s.Find(req.Span.Start); r != nil {
			return r.ID()
		}
	}
	return 0
}

func callReplica(ctx context.Context, s *store.Store, req *wire.Request) (wire.Response, error) {
	r := s.Find(req.Span.Start)
	switch {
	case r == nil || r.ID() != req.Admin.Range:
		return wire.Response{}, errors.Newf("%w: %v does not have %v", base.ErrNotLeader, s.ID(), req.Admin.Range)
	case req.Kind == wire.KindAwaitMerge:
		return wire.Response{}, r.AwaitMerge(ctx, replica.OpID(req.Admin.Op))
	case req.Kind == wire.KindChecksum:
		report, err := r.Checksum(ctx, req.Admin.Op)
		return wire.Response{Reports: []wire.Report{report}}, err
	default:
		return wire.Response{}, req.Kind.Unhandled()
	}
}

func (n *Node) callLeader(ctx context.Context, r *store.Range, req *wire.Request) (resp wire.Response, err error) {
	switch req.Kind {
	case wire.KindWrite:
		cmd := wire.Command{Start: req.Span.Start, End: req.Span.End, Payload: req.Payload, ID: req.ID, Fence: req.Fence}
		if len(req.ID) > 0 && n.monitor.Record().Protocol >= 2 {
			cmd.Digest = req.Digest()
		}
		resp.Payload, err = r.Write(ctx, &cmd)
	case wire.KindRead, wire.KindReadPage:
		resp.Payload, resp.Rest, err = r.Read(ctx, store.Basis{Fence: req.Fence}, req.Span, req.Payload, req.Kind == wire.KindReadPage)
	case wire.KindReadIndex:
		resp.Index, err = readIndex(ctx, r, req.Admin)
	case wire.KindIngest:
		err = r.Ingest(ctx, req.Span, req.Payload)
		resp.Serving = r.Store().Serving()
	case wire.KindDescribe:
		resp.Reports = []wire.Report{n.report(r)}
	case wire.KindHistory:
		resp.History, err = r.History(ctx)
	case wire.KindRecord:
		resp.Payload, err = n.record(ctx, r, req.Admin)
	case wire.KindCheck:
		// Each try has a name of its own, since it has its own place in the log.
		resp.Check = uint64(replica.NewOpID())
		resp.Reports = []wire.Report{n.report(r)}
		err = r.Check(ctx, resp.Check)
	case wire.KindAbort:
		err = r.Cancel(ctx, replica.OpID(req.Admin.Op))
	case wire.KindTxn:
		err = admin.Txn(ctx, r.Replica, req)
	default:
		err = req.Kind.Unhandled()
	}
	return resp, err
}

func (n *Node) operate(parent context.Context, r *store.Range, req *wire.Request) (wire.Report, error) {
	if n.leaving.Err() != nil {
		return wire.Report{}, base.ErrNodeClosing
	}
	moves := req.Kind == wire.KindChange || req.Kind == wire.KindRelocate || req.Kind == wire.KindTransfer
	if moves && req.Admin.Manual {
		defer n.direct()()
	}
	ctx, cancel := n.untilLeaving(parent)
	defer cancel()
	defer n.upkeep.Changed(r)
	if req.Admin.Bulk {
		_ = r.Store().WaitToMove(ctx) // The operation sees whether ctx has ended.
	}
	report, err := n.operator.Run(ctx, r, req)
	if errors.Is(err, context.Canceled) && parent.Err() == nil && !errors.Is(err, base.ErrAmbiguous) {
		err = base.ErrNodeClosing
	}
	return report, err
}

// direct tells the cluster that a caller is placing ranges, until done is called
// and for a while after.
func (n *Node) direct() (done func()) {
	news := !n.directed()
	n.directing.Add(1)
	if news {
		n.monitor.Announce()
	}
	return func() {
		n.directedUntil.Store(time.Now().Add(directedFor).UnixNano())
		n.directing.Add(-1)
	}
}

func (n *Node) directed() bool {
	return n.directing.Load() > 0 || time.Now().UnixNano() < n.directedUntil.Load()
}
