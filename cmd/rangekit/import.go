package main

import (
	"context"
	"io"
	"os"
	"time"

	"github.com/cockroachdb/errors"
	"github.com/dustin/go-humanize"
	"github.com/spf13/cobra"

	"github.com/rangekit/rangekit"
	"github.com/rangekit/rangekit/kv"
	"github.com/rangekit/rangekit/rangedesc"
)

func importCommand(e env) *cobra.Command {
	var verify, pairs bool
	cmd := e.verb(&cobra.Command{
		Use:   "import FILE",
		Short: "Restore an archive or load sorted pairs, or only verify an archive",
		Long: `Restore the archive in FILE, or for - in stdin, into a cluster of any size. It never replaces
a value: it stops at a key that has another. Running it again finishes it.

A file is verified first, so that nothing is imported from a bad one. From a pipe, what comes
before any damage may be imported.`,
		Example: `  rangekit import monday.rka
  rangekit import --verify monday.rka
  rangekit scan --json | rangekit import --pairs --addr other:7420 -`,
		Args: takes(1, 1),
	}, func(ctx context.Context, c *client, args []string) error {
		if pairs {
			return c.importPairs(ctx, args[0])
		}
		return c.importArchive(ctx, args[0])
	})
	cmd.Flags().BoolVar(&verify, "verify", false, "only check that the archive is whole, and describe it; this needs no cluster")
	cmd.Flags().BoolVar(&pairs, "pairs", false, `FILE has pairs in key order, as "scan --json" prints them or in a JSON array`)
	cmd.MarkFlagsMutuallyExclusive("verify", "pairs")
	dialAndImport := cmd.RunE
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if !verify {
			return dialAndImport(cmd, args)
		}
		c := &client{env: e, json: cmd.Flag("json").Value.String() == "true", encoding: encoding(cmd.Flag("encoding").Value.String())}
		ctx, cancel := withTimeout(cmd)
		defer cancel()
		err := c.describeArchive(ctx, args[0])
		if errors.Is(err, context.DeadlineExceeded) {
			return errors.WithHint(err, "Try again with a longer --timeout.") // No cluster holds it up.
		}
		return err
	}
	return cmd
}

func (c *client) importPairs(ctx context.Context, file string) error {
	errStopped := errors.New("the import has stopped")
	begun := false
	pairs := func(yield func(rangekit.Pair, error) bool) {
		err := c.readPairs(ctx, file, func(key, value []byte) error {
			if len(value) > kv.MaxValueBytes && c.MachineName() == kvName {
				return errorf("%w: the value of %s has %d bytes, and the limit is %d", rangekit.ErrTooLarge, rangedesc.FormatKey(key), len(value), kv.MaxValueBytes)
			}
			begun = true
			if !yield(rangekit.Pair{Key: key, Value: value}, nil) {
				return errStopped
			}
			return nil
		})
		if err != nil && !errors.Is(err, errStopped) {
			yield(rangekit.Pair{}, err)
		}
	}
	meter := c.meter(ctx, "imported")
	err := meter.end(c.ImportPairs(ctx, pairs, meter.options()))
	if err != nil && !begun {
		return errorf("nothing was imported: %w", err)
	}
	return unfinished(err, meter.bytes.Load())
}

func (c *client) importArchive(ctx context.Context, name string) error {
	if info, err := os.Stat(name); name != "-" && err == nil && info.Mode().IsRegular() {
		if _, err := c.verifyArchive(ctx, name); err != nil {
			return err
		}
	}
	return c.withInput(ctx, name, func(r io.Reader) error {
		meter := c.meter(ctx, "imported")
		err := meter.end(c.Import(ctx, r, meter.options()))
		return unfinished(err, meter.bytes.Load())
	})
}

// unfinished says what is left of an import that ended with err, after it had imported some bytes.
func unfinished(err error, imported int64) error {
	switch {
	case errors.IsAny(err, rangekit.ErrAmbiguous, context.Canceled, context.DeadlineExceeded):
		return errors.WithHint(err, "Part of it may have been imported. Run it again to finish it.")
	case err != nil && imported > 0:
		return errorf("after importing %v: %w", size(imported), err)
	default:
		return err
	}
}

func (c *client) verifyArchive(ctx context.Context, name string) (info rangekit.ArchiveInfo, err error) {
	err = c.withInput(ctx, name, func(r io.Reader) error {
		meter := c.meter(ctx, "verified")
		defer meter.stop()
		info, err = rangekit.VerifyArchive(r, meter.options())
		return err
	})
	return info, err
}

type archiveJSON struct {
	Machine        string     `json:"machine"`
	MachineVersion int        `json:"machine_version"`
	From           jsonBytes  `json:"from"`
	To             *jsonBytes `json:"to,omitempty"`
	Time           time.Time  `json:"time"`
	Pairs          int64      `json:"pairs"`
	Bytes          int64      `json:"bytes"`
}

func (c *client) describeArchive(ctx context.Context, name string) error {
	info, err := c.verifyArchive(ctx, name)
	if err != nil {
		return err
	}
	described := archiveJSON{
		Machine: info.MachineName, MachineVersion: info.MachineVersion, From: c.encoding.json(info.Span.Start),
		Time: info.Time, Pairs: info.Pairs, Bytes: info.Bytes,
	}
	if len(info.Span.End) > 0 {
		described.To = new(c.encoding.json(info.Span.End))
	}
	c.report(described,
		row("machine", info.MachineName), row("version", info.MachineVersion), row("span", info.Span), row("exported", info.Time.Format(time.RFC3339)),
		row("pairs", humanize.Comma(info.Pairs)), row("bytes", humanize.IBytes(uint64(info.Bytes))),
	)
	return nil
}
