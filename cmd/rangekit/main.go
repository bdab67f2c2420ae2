// Command rangekit runs rangekit's kv machine, on the library's public API alone.
// Run "rangekit help" for its subcommands.
package main

import (
	"context"
	"fmt"
	"io"
	"os"
	"os/signal"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/rangekit/rangekit"
	"github.com/rangekit/rangekit/kv"
)

// The exit codes, besides zero.
const (
	exitFailed      = 1
	exitInterrupted = 130
)

// env is what a subcommand gets from outside, besides its context and arguments.
type env struct {
	stdout, stderr io.Writer
	machine        rangekit.StateMachine
}

// printf writes to stdout. A reader that has gone does not stop the work.
func (e env) printf(format string, args ...any) { _, _ = fmt.Fprintf(e.stdout, format, args...) }

// warnf writes a line to stderr.
func (e env) warnf(format string, args ...any) {
	_, _ = fmt.Fprintf(e.stderr, "rangekit: %s\n", fmt.Sprintf(format, args...))
}

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	context.AfterFunc(ctx, stop)   // The first signal cleans up, and a second kills.
	signal.Ignore(syscall.SIGPIPE) // A closed pipe must not cut the clean-up short.
	os.Exit(run(ctx, env{stdout: os.Stdout, stderr: os.Stderr, machine: kv.Machine{}}, os.Args[1:]))
}

// run runs one command line, and returns its exit code.
func run(ctx context.Context, e env, args []string) int {
	root := &cobra.Command{
		Use:           "rangekit",
		Short:         "Raft-replicated ranges that split, move and scatter while they serve",
		SilenceUsage:  true,
		SilenceErrors: true,
	}
	root.AddCommand(demoCommand(e))
	root.SetOut(e.stdout)
	root.SetErr(e.stderr)
	root.SetArgs(args)
	root.SetFlagErrorFunc(func(cmd *cobra.Command, err error) error {
		return fmt.Errorf("%w: see %q", err, cmd.CommandPath()+" --help")
	})
	switch err := root.ExecuteContext(ctx); {
	case err == nil:
		return 0
	case ctx.Err() != nil:
		e.warnf("interrupted: %v", err)
		return exitInterrupted
	default:
		e.warnf("%v", err)
		return exitFailed
	}
}
