package main

import (
	"context"
	"io"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/cockroachdb/errors"
	"github.com/spf13/cobra"
)

func exportCommand(e env) *cobra.Command {
	return spanFlags(e.verb(&cobra.Command{
		Use:   "export FILE",
		Short: "Write an archive of the cluster's keys",
		Long: `Write an archive to FILE, or for - to stdout. It works with any state machine. Each range is
read as of one moment, and different ranges as of different ones. A range waits in the
temporary directory, which TMPDIR sets, until all of it has come.

FILE appears, or is replaced, only once the archive is whole and synced.`,
		Example: `  rangekit export monday.rka
  rangekit export --prefix jobs/ - | ssh backup 'cat > jobs.rka'`,
		Args:        takes(1, 1),
		Annotations: annotated(nearby),
	}, func(ctx context.Context, c *client, args []string) error {
		if args[0] == "-" && c.stdoutTerminal {
			return errors.New("an archive is not text: name a FILE, or send stdout to one")
		}
		meter := c.meter(ctx, "exported")
		export := func(w io.Writer) error { return c.Export(ctx, c.span, w, meter.options()) }
		if args[0] == "-" {
			return meter.end(export(c.stdout))
		}
		return meter.end(writeWhole(args[0], export))
	}))
}

// writeWhole gives a file what write produces, all or nothing. A pipe or a device is written as it is.
func writeWhole(name string, write func(io.Writer) error) error {
	info, err := os.Stat(name)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return replace(name, private, write)
	case err != nil:
		return err
	case info.Mode().IsRegular() && !namesOpenFile(name):
		target, err := filepath.EvalSymlinks(name)
		if err != nil {
			return err
		}
		return replace(target, private, write)
	}
	f, err := os.OpenFile(name, os.O_WRONLY|os.O_APPEND, 0)
	if err != nil {
		return err
	}
	return join(write(f), f.Close())
}

// namesOpenFile reports whether name stands for a descriptor, as /dev/stdout does. The file behind it
// is the shell's, and is not to be replaced. Other directories under /dev hold ordinary files.
func namesOpenFile(name string) bool {
	dir := filepath.Dir(name)
	return dir == "/dev" || dir == "/dev/fd"
}
