// Package bulk is a client's side of export and import.
package bulk

import (
	"bufio"
	"context"
	"io"
	"time"

	"github.com/cockroachdb/errors"

	"github.com/rangekit/rangekit/internal/archive"
	"github.com/rangekit/rangekit/internal/base"
	"github.com/rangekit/rangekit/internal/cluster/route"
	"github.com/rangekit/rangekit/internal/errs"
	"github.com/rangekit/rangekit/internal/wire"
	"github.com/rangekit/rangekit/rangedesc"
	"github.com/rangekit/rangekit/retry"
)

// viewAttempts is how many views of one range an export may lose before it gives up.
const viewAttempts = 6

var errViewLost = errors.New("the view of a range was lost")

// exporter is one export. It belongs to the goroutine that runs it.
type exporter struct {
	router   *route.Router
	progress func(bytes int64)
	encoder  archive.Encoder
	// part has a range until all of it has come. A view is lost with its node, and the next
	// one is of another moment, so no part of the first may have been passed on.
	part spool

	written  int64 // The length of the keys and values of the parts that have been passed on.
	reported int64
}

// Export writes an archive of header.Span. progress may be nil.
func Export(ctx context.Context, router *route.Router, header wire.ArchiveHeader, w io.Writer, progress func(bytes int64)) (err error) {
	x := &exporter{router: router, progress: progress}
	defer func() { err = errs.Join(err, x.part.Close()) }()
	out := bufio.NewWriterSize(w, 64<<10)
	header.Time = time.Now().UnixNano()
	if err := x.encoder.Begin(out, &header); err != nil {
		return writeError(err)
	}
	// Each part starts where the last one ended, whatever has become of the ranges.
	for rest, more := header.Span, true; more; {
		part, err := x.fetch(ctx, rest)
		if err != nil {
			return errs.Wrapf(err, "exporting from %s", rangedesc.FormatKey(rest.Start))
		}
		if err := x.part.passOn(ctx, out); err != nil {
			return writeError(err)
		}
		rest, more = rest.After(part)
	}
	if err := x.encoder.End(out); err != nil {
		return writeError(err)
	}
	return writeError(out.Flush())
}

func writeError(err error) error { return errs.Wrapf(err, "writing the archive") }

// fetch reads the first range of span into part, and returns the keys that it had.
func (x *exporter) fetch(ctx context.Context, span rangedesc.Span) (rangedesc.Span, error) {
	start := x.encoder
	for try := range (retry.Options{}).Attempts(ctx) {
		part, err := x.fetchView(ctx, span)
		if !errors.Is(err, errViewLost) || try == viewAttempts-1 {
			return part, err
		}
		x.encoder = start
		x.part.reset()
	}
	return rangedesc.Span{}, ctx.Err()
}

func (x *exporter) fetchView(ctx context.Context, span rangedesc.Span) (rangedesc.Span, error) {
	call, cancel := context.WithTimeout(ctx, route.RequestTimeout)
	resp, err := x.router.Request(call, &wire.Request{Kind: wire.KindExport, Span: span, Mode: wire.FromNearest})
	cancel()
	if err != nil {
		return rangedesc.Span{}, err
	}
	first, fetched := resp.Page, x.written
	for resp.Page != nil {
		if block := resp.Page.Block; len(block) > 0 {
			if err := x.encoder.Block(&x.part, block); err != nil {
				return rangedesc.Span{}, err
			}
		}
		fetched += resp.Page.Bytes
		x.report(fetched)
		if resp.Rest == nil {
			x.written = fetched
			return first.Span.Clone(), nil
		}
		resp, err = x.nextPage(ctx, first, *resp.Rest)
		if err != nil {
			return rangedesc.Span{}, err
		}
	}
	return rangedesc.Span{}, errors.New("the node's answer has no page")
}

// nextPage asks the node that has a view. A connection that breaks does not cost the view.
func (x *exporter) nextPage(ctx context.Context, first *wire.ExportPage, rest rangedesc.Span) (resp wire.Response, err error) {
	retries := retry.Options{
		MaxAttempts: 3, AttemptTimeout: route.RequestTimeout,
		Retryable: func(err error) bool { return base.Bounced(err) || errors.Is(err, base.ErrAmbiguous) },
	}
	err = retry.Do(ctx, retries, func(ctx context.Context) (err error) {
		resp, err = x.router.Node(ctx, first.Node, &wire.Request{Kind: wire.KindExportMore, Span: rest, Admin: &wire.Admin{Op: first.View}})
		return err
	})
	switch {
	case err == nil:
		return resp, nil
	case ctx.Err() != nil:
		return resp, ctx.Err()
	default:
		return resp, errs.Classify(base.ErrUnavailable, errs.Errorf("%w: %v", errViewLost, err))
	}
}

// report never goes back, though a range may be read again.
func (x *exporter) report(bytes int64) {
	if x.progress != nil && bytes > x.reported {
		x.reported = bytes
		x.progress(bytes)
	}
}
