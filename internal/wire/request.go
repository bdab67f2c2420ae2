package wire

import (
	"cmp"
	"crypto/sha256"
	"encoding/binary"
	"time"

	"github.com/cockroachdb/errors"

	"github.com/rangekit/rangekit/internal/base"
	"github.com/rangekit/rangekit/internal/errs"
	"github.com/rangekit/rangekit/rangedesc"
)

// Kind is what a Request asks for. The values are on the wire, so the list
// only grows at its end.
type Kind int32

// The kinds of request.
const (
	// For the transport itself.
	KindPing Kind = iota
	KindCancel

	// For a node.
	KindDirectory // What it knows of the cluster.
	KindLookup    // Its replicas that hold Admin.Keys.
	KindLeaders   // The ranges in Span that it leads, confirmed by their quorums.
	KindReplicas  // Its replicas in Span, unconfirmed.

	// For the replica on one store.
	KindAwaitMerge // Answer once the merge Admin.Op is applied and synced.
	KindChecksum   // The checksum named Admin.Op.

	// For a range's leader.
	KindWrite
	KindRead
	KindReadPage
	KindDescribe
	KindHistory
	KindRecord // Read the cluster record, or change it by Admin.Record.
	KindCheck  // Have every replica take a checksum, and name it.
	KindTxn    // Payload is a Freeze or a Thaw.
	KindChange
	KindRelocate
	KindTransfer
	KindSplit // At Admin.Keys.
	KindHalve // Split at the midpoint.
	KindMerge

	// Protocol 2 adds these.
	KindReadIndex  // For a leader: confirm a commit index, for reads on Admin.Follower.
	KindIngest     // For a leader: import the block in Payload.
	KindExport     // For any replica: take a view of Span, and give its first page.
	KindExportMore // For a node: give the page of the view Admin.Op that begins at Span.Start.
	KindSubscribe  // For a node: take Admin.Subscription. With a Store, that must lead Span.Start.
	KindPoll       // For a node: answer Admin.Poll.
	KindPublish    // For a node: add Admin.Reports to its index.
	KindIndex      // For a node: what its index has in Span, from Admin.Keys[0] on and then from the start.
	KindRecall     // For a node: the ranges in Span that it remembers, even if no replica is live.
	KindHeat       // For a node: the load of the ranges that it has led in the last hour.
	KindAbort      // For a leader: cancel the operation Admin.Op, and answer once it has ended.
)

// PollWait is the longest that a node holds a KindPoll.
const PollWait = 10 * time.Second

// ReadMode is rangekit.ReadMode. The values are on the wire.
type ReadMode int32

// The modes.
const (
	FromLeader ReadMode = iota
	FromNearest
	FromNearestStale
)

// Addressee is who answers a kind of request.
type Addressee int

// The addressees.
const (
	Nobody      Addressee = iota // The kind is unknown.
	ToTransport                  // The stream itself.
	ToNode
	ToReplica // The replica on one store.
	ToLeader
	// ToOwner is a range's leader, once the request has its turn as the range's
	// owner. Such a call goes on past its deadline, to roll back or to finish.
	ToOwner
)

// Addressee returns who answers the kind. A new kind must be listed here.
func (k Kind) Addressee() Addressee {
	switch k {
	case KindPing, KindCancel:
		return ToTransport
	case KindDirectory, KindLookup, KindLeaders, KindReplicas, KindExportMore, KindSubscribe, KindPoll, KindPublish, KindIndex, KindRecall, KindHeat:
		return ToNode
	case KindAwaitMerge, KindChecksum, KindExport:
		return ToReplica
	case KindWrite, KindRead, KindReadPage, KindDescribe, KindHistory, KindRecord, KindCheck, KindTxn, KindReadIndex, KindIngest, KindAbort:
		return ToLeader
	case KindChange, KindRelocate, KindTransfer, KindSplit, KindHalve, KindMerge:
		return ToOwner
	default:
		return Nobody
	}
}

// NodesOnly reports whether the kind is refused to clients.
func (k Kind) NodesOnly() bool { return k == KindTxn || k == KindAwaitMerge || k == KindPublish }

// Operation reports whether the kind takes its turn as a range's owner.
func (k Kind) Operation() bool { return k.Addressee() == ToOwner }

// Unhandled is the error of an addressee that has no case for a kind that is its own.
func (k Kind) Unhandled() error {
	return errs.Mark(errors.AssertionFailedf("nothing handles a request of kind %d", k), base.ErrInvalidRequest)
}

// Validate checks a request against the limits. A client does so before it
// sends one, and a node again.
func (r *Request) Validate() error {
	if err := r.checkMode(); err != nil {
		return err
	}
	switch r.Kind {
	case KindWrite, KindRead, KindReadPage:
		if len(r.Span.Start) == 0 && len(r.Span.End) == 0 && r.Kind != KindReadPage {
			return errors.Newf("%w: it has the zero Span: say which keys it may touch", base.ErrInvalidRequest)
		}
		return cmp.Or(
			base.CheckSpan(r.Span),
			base.CheckSize("payload", len(r.Payload), base.MaxPayloadBytes),
			base.CheckSize("request ID", len(r.ID), base.MaxIDBytes),
		)
	case KindIngest, KindExport:
		return base.CheckSpan(r.Span)
	case KindSubscribe:
		if r.Admin == nil || r.Admin.Subscription == nil {
			return errNoArguments
		}
		return base.CheckSpan(r.Admin.Subscription.Span)
	case KindPoll:
		if r.Admin == nil || r.Admin.Poll == nil {
			return errNoArguments
		}
		return nil
	case KindIndex:
		if r.Admin == nil || len(r.Admin.Keys) != 1 {
			return errNoArguments
		}
		return nil
	case KindDirectory, KindLeaders, KindReplicas, KindDescribe, KindHistory, KindRecall, KindHeat:
		return nil
	}
	switch to := r.Kind.Addressee(); {
	case to == Nobody || to == ToTransport:
		return errors.Newf("%w: this version knows no request of kind %d", base.ErrInvalidRequest, r.Kind)
	case r.Admin == nil:
		return errNoArguments
	default:
		return nil
	}
}

var errNoArguments = errors.Newf("%w: it has no arguments", base.ErrInvalidRequest)

func (r *Request) checkMode() error {
	switch {
	case r.Mode == FromLeader && r.Kind != KindExport:
		return nil
	case r.Mode != FromNearest && r.Mode != FromNearestStale:
		return errors.Newf("%w: %d is no ReadMode", base.ErrInvalidRequest, r.Mode)
	case r.Kind != KindRead && r.Kind != KindReadPage && r.Kind != KindExport:
		return errors.Newf("%w: only a read may have a Mode other than FromLeader", base.ErrInvalidRequest)
	case r.Fence != nil:
		return errors.Newf("%w: only the leader can check a fence, so its Mode must be FromLeader", base.ErrInvalidRequest)
	default:
		return nil
	}
}

// Check returns ErrFenced unless f is nil, or names this range and term.
func (f *Fence) Check(id rangedesc.RangeID, term uint64) error {
	if f == nil || f.Range == id && f.Term == term {
		return nil
	}
	return errs.Errorf("%w: the fence is for %v in term %d, and the key is in %v in term %d", base.ErrFenced, f.Range, f.Term, id, term)
}

// Digest sums up all of a write that its ID does not already stand for.
func (r *Request) Digest() []byte {
	const digestBytes = 16
	hash := sha256.New()
	hash.Write(binary.AppendUvarint(nil, uint64(len(r.Span.End))))
	hash.Write(r.Span.End)
	hash.Write(r.Payload)
	return hash.Sum(nil)[:digestBytes]
}
