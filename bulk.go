package rangekit

import (
	"context"
	"io"
	"iter"
	"time"

	"github.com/rangekit/rangekit/internal/archive"
	"github.com/rangekit/rangekit/internal/base"
	"github.com/rangekit/rangekit/internal/block"
	"github.com/rangekit/rangekit/internal/cluster"
	"github.com/rangekit/rangekit/internal/cluster/bulk"
	"github.com/rangekit/rangekit/internal/errs"
	"github.com/rangekit/rangekit/internal/wire"
	"github.com/rangekit/rangekit/rangedesc"
)

// BulkOptions are for an export or an import.
type BulkOptions struct {
	// Progress, if set, is given the length of the keys and values that are done so far, one call at a time.
	Progress func(bytes int64)
}

// Pair is a key and its value, as the state machine stores them.
type Pair struct{ Key, Value []byte }

// Export writes an archive of the keys in span. It has every write that was acknowledged before
// the call. Each range is read as of one moment, from the nearest replica, so no command is seen in
// part. Different ranges are of different moments. After an error, what was written is no whole
// archive, and Import will say so.
//
// A range is held until all of it has come: its first 8 MiB in memory, and the rest in a file in
// [os.TempDir]. The nodes read at the pace of a move, which gives way to requests.
func (c *Client) Export(ctx context.Context, span rangedesc.Span, w io.Writer, o BulkOptions) error {
	if err := base.CheckSpan(span); err != nil {
		return err
	}
	name, version, err := c.machine(ctx, "an export")
	if err != nil {
		return err
	}
	return bulk.Export(ctx, c.router, wire.ArchiveHeader{Machine: name, MachineVersion: version, Span: span}, w, o.Progress)
}

// Import restores an archive as ImportPairs does pairs, into a cluster of any size. It refuses with
// [ErrWrongMachine] an archive of another machine, or of a later version of it, and with
// [ErrBadArchive] one that is cut short, damaged or of a newer format.
//
// It reads r once, and imports nothing that is damaged. So it may have imported what comes before
// the damage. To know first, use [VerifyArchive].
func (c *Client) Import(ctx context.Context, r io.Reader, o BulkOptions) error {
	in, err := archive.Open(r)
	if err != nil {
		return err
	}
	name, version, err := c.machine(ctx, "an import")
	switch {
	case err != nil:
		return err
	case in.Header.Machine != name:
		return errs.Errorf("%w: the archive is of the machine %q, and the cluster runs %q", ErrWrongMachine, in.Header.Machine, name)
	case in.Header.MachineVersion > version:
		return errs.Errorf("%w: the archive is of version %d of the machine, and the cluster has only version %d", ErrWrongMachine, in.Header.MachineVersion, version)
	}
	source := func(add func(key, value []byte) error) error {
		return in.Blocks(func(b *block.Block) error {
			for key, value := range b.All() {
				if err := add(key, value); err != nil {
					return err
				}
			}
			return nil
		})
	}
	return bulk.Import(ctx, c.router, source, o.Progress)
}

// ImportPairs writes pairs, which must be in key order, with no call of Apply. As they come, it splits
// off ranges, scatters those while they are empty, and has every replica ingest tables. It sends small
// blocks to a store that has requests. It keeps nothing of a pair, whose memory may be used for the next.
//
// It never replaces a value: at a key that has another, it stops with [ErrConflict]. A key that has the
// same one is accepted, so running it again finishes an import that failed. It is not atomic, and
// readers may see part of it. A key that is out of order stops it with [ErrInvalidRequest].
func (c *Client) ImportPairs(ctx context.Context, pairs iter.Seq2[Pair, error], o BulkOptions) error {
	source := func(add func(key, value []byte) error) error {
		for pair, err := range pairs {
			if err != nil {
				return errs.Wrapf(err, "reading the pairs")
			}
			if err := add(pair.Key, pair.Value); err != nil {
				return err
			}
		}
		return nil
	}
	return bulk.Import(ctx, c.router, source, o.Progress)
}

// machine returns the name and the version of the cluster's state machine, for what needs them.
func (c *Client) machine(ctx context.Context, what string) (name string, version int64, err error) {
	if err := c.router.RequireProtocol2(ctx, what); err != nil {
		return "", 0, err
	}
	// The directory will do, and asks nothing of ranges or nodes that may be down.
	stores := c.router.Directory().Stores()
	return c.MachineName(), int64(cluster.MachineVersion(stores)), nil
}

// ArchiveInfo describes an archive.
type ArchiveInfo struct {
	MachineName    string
	MachineVersion int
	Span           rangedesc.Span
	Time           time.Time // When the export began.
	Pairs          int64
	Bytes          int64 // The length of its keys and values.
}

// VerifyArchive reads a whole archive, with no cluster. It fails with [ErrBadArchive] where Import would.
func VerifyArchive(r io.Reader, o BulkOptions) (ArchiveInfo, error) {
	in, err := archive.Open(r)
	if err != nil {
		return ArchiveInfo{}, err
	}
	h := in.Header
	info := ArchiveInfo{MachineName: h.Machine, MachineVersion: int(h.MachineVersion), Span: h.Span, Time: time.Unix(0, h.Time).UTC()}
	err = in.Blocks(func(b *block.Block) error {
		info.Pairs += b.Count()
		info.Bytes += b.Bytes()
		if o.Progress != nil {
			o.Progress(info.Bytes)
		}
		return nil
	})
	return info, err
}
