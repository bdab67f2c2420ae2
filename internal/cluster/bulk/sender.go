package bulk

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/cockroachdb/errors"
	"golang.org/x/sync/errgroup"
	"golang.org/x/sync/semaphore"

	"github.com/rangekit/rangekit/internal/base"
	"github.com/rangekit/rangekit/internal/block"
	"github.com/rangekit/rangekit/internal/cluster/route"
	"github.com/rangekit/rangekit/internal/errs"
	"github.com/rangekit/rangekit/internal/wire"
	"github.com/rangekit/rangekit/rangedesc"
	"github.com/rangekit/rangekit/retry"
)

const (
	// A block is an entry, and a large one is an ingest on each replica. But requests wait behind it
	// in the journal, so blocks are small until a store says that it has none.
	largeBlock, smallBlock = 4 << 20, 128 << 10
	// Four full blocks are under way at once, so that one is replicated while another is ingested.
	// One that ends early with its range takes fewer slots, so that small ranges share their syncs.
	slots, blockSlots = 64, 16
	// blockTimeout allows for all of them on a narrow link, and for an election.
	blockTimeout = time.Minute
)

// sender sends the blocks of one import, several at once.
type sender struct {
	router *route.Router
	ctx    context.Context // Ends with the caller's, or when a block fails.
	sends  *errgroup.Group
	room   *semaphore.Weighted
	blocks sync.Pool   // Of *block.Block.
	idle   atomic.Bool // The last store to answer had no requests.

	mu       sync.Mutex // Held while progress runs.
	progress func(bytes int64)
	done     int64
}

func newSender(ctx context.Context, router *route.Router, progress func(bytes int64)) *sender {
	s := &sender{router: router, room: semaphore.NewWeighted(slots), progress: progress}
	s.sends, s.ctx = errgroup.WithContext(ctx)
	return s
}

// blockBytes returns the size at which a block should end now.
func (s *sender) blockBytes() int {
	if s.idle.Load() {
		return largeBlock
	}
	return smallBlock
}

// spare returns an empty block.
func (s *sender) spare() *block.Block {
	b, reused := s.blocks.Get().(*block.Block)
	if !reused {
		return new(block.Block)
	}
	b.Reset()
	return b
}

// start takes a block over, and sends it once there is room.
func (s *sender) start(b *block.Block) error {
	weight := min(max(blockSlots*b.Bytes()/int64(s.blockBytes()), 1), slots)
	if err := s.room.Acquire(s.ctx, weight); err != nil {
		return err
	}
	s.sends.Go(func() error {
		defer s.room.Release(weight)
		defer s.blocks.Put(b)
		return s.send(b)
	})
	return nil
}

// wait returns once no block is under way. stopped is why the caller has no more, or nil.
func (s *sender) wait(stopped error) error {
	if failed := s.sends.Wait(); failed != nil && (stopped == nil || errors.Is(stopped, context.Canceled)) {
		return failed
	}
	return stopped
}

// send ingests a block. If its range has split, it cuts the block to fit.
func (s *sender) send(b *block.Block) (err error) {
	for err == nil && b.Count() > 0 {
		b, err = s.sendHead(b)
	}
	return err
}

// sendHead ingests the pairs of b that are in its first range, and returns the rest.
func (s *sender) sendHead(b *block.Block) (*block.Block, error) {
	for range (retry.Options{ImmediateRetries: 3, InitialBackoff: time.Millisecond}).Attempts(s.ctx) {
		within, err := s.router.Locate(s.ctx, b.Span().Start)
		if err != nil {
			return nil, err
		}
		head, tail := cut(b, within)
		err = s.ingest(head)
		if errors.Is(err, base.ErrSpansRanges) {
			continue // The router has learnt the range's new end.
		}
		if err != nil {
			return nil, errs.Wrapf(err, "importing %v", head.Span())
		}
		s.report(head.Bytes())
		return tail, nil
	}
	return nil, s.ctx.Err()
}

// cut returns the pairs of b that are before the end of span, and the rest.
func cut(b *block.Block, span rangedesc.Span) (head, tail *block.Block) {
	if span.Covers(b.Span()) {
		return b, new(block.Block)
	}
	head, tail = new(block.Block), new(block.Block)
	for key, value := range b.All() {
		if span.EndsAfter(key) {
			head.Add(key, value)
		} else {
			tail.Add(key, value)
		}
	}
	return head, tail
}

func (s *sender) ingest(b *block.Block) error {
	ctx, cancel := context.WithTimeout(s.ctx, blockTimeout)
	defer cancel()
	resp, err := s.router.Request(ctx, &wire.Request{Kind: wire.KindIngest, Span: b.Span(), Payload: b.Seal()})
	s.idle.Store(err == nil && !resp.Serving)
	return err
}

func (s *sender) report(bytes int64) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.done += bytes
	if s.progress != nil {
		s.progress(s.done)
	}
}
