// Package export is a node's side of an export. It keeps a view of a range open while a client
// fetches it page by page.
package export

import (
	"context"
	"math/rand/v2"
	"slices"
	"sync"
	"time"

	"github.com/cockroachdb/errors"

	"github.com/rangekit/rangekit/internal/base"
	"github.com/rangekit/rangekit/internal/block"
	"github.com/rangekit/rangekit/internal/storage/store"
	"github.com/rangekit/rangekit/internal/wire"
	"github.com/rangekit/rangekit/rangedesc"
)

const (
	pageBytes = 1 << 20
	// keepFor is how long a view waits to be asked for its next page. Until then the
	// disk can free none of its tables.
	keepFor  = 15 * time.Second
	maxViews = 64
)

// Views is those of one node. It is for any goroutine, and the zero value is ready.
type Views struct {
	mu      sync.Mutex
	waiting map[uint64]*view // A view that is being read is not here, and its reader owns it.
	closed  bool
}

type view struct {
	store.View
	id     uint64
	page   block.Block
	expiry *time.Timer
}

// First takes over a view, and returns its first page.
func (x *Views) First(ctx context.Context, v store.View) (wire.Response, error) {
	return x.read(ctx, &view{View: v, id: rand.Uint64()}, nil)
}

// More returns the page of a view that begins at a key. It may be asked for any page but the last again.
func (x *Views) More(ctx context.Context, id uint64, from []byte) (wire.Response, error) {
	v := x.take(id)
	if v == nil {
		return wire.Response{}, errors.Newf("%w: the node no longer has the export's view", base.ErrUnavailable)
	}
	return x.read(ctx, v, from)
}

// read reads a page, and then keeps the view if it has more, or else closes it.
func (x *Views) read(ctx context.Context, v *view, from []byte) (resp wire.Response, err error) {
	v.page.Reset()
	err = v.Walk(ctx, from, func(key, value []byte) bool {
		if !v.page.Takes(key, value, pageBytes) {
			resp.Rest = &rangedesc.Span{Start: slices.Clone(key), End: v.Span().End}
			return false
		}
		v.page.Add(key, value)
		return true
	})
	resp.Page = &wire.ExportPage{View: v.id, Span: v.Span(), Bytes: v.page.Bytes()}
	if v.page.Count() > 0 {
		resp.Page.Block = v.page.Seal()
	}
	if err == nil && resp.Rest != nil {
		err = x.keep(v)
	}
	if err != nil {
		v.Close()
		return wire.Response{}, err
	}
	if resp.Rest == nil {
		v.Close()
	}
	return resp, nil
}

func (x *Views) keep(v *view) error {
	x.mu.Lock()
	defer x.mu.Unlock()
	switch {
	case x.closed:
		return base.ErrNodeClosing
	case len(x.waiting) >= maxViews:
		return errors.Newf("%w: the node has too many exports under way", base.ErrOverloaded)
	case x.waiting == nil:
		x.waiting = map[uint64]*view{}
	}
	x.waiting[v.id] = v
	v.expiry = time.AfterFunc(keepFor, func() { x.discard(v.id) })
	return nil
}

// take returns a view that is waiting, or nil.
func (x *Views) take(id uint64) *view {
	x.mu.Lock()
	defer x.mu.Unlock()
	v := x.waiting[id]
	if v != nil {
		v.expiry.Stop()
		delete(x.waiting, id)
	}
	return v
}

func (x *Views) discard(id uint64) {
	if v := x.take(id); v != nil {
		v.Close()
	}
}

// Close closes the views. One that is being read is closed by its reader.
func (x *Views) Close() {
	x.mu.Lock()
	defer x.mu.Unlock()
	for _, v := range x.waiting {
		v.expiry.Stop()
		v.Close()
	}
	x.waiting, x.closed = nil, true
}
