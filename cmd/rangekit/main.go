// Command rangekit runs a storage node with rangekit's kv machine, and operates a
// cluster of them, on the library's public API alone. Run "rangekit help" for its
// subcommands.
package main

import (
	"context"
	"io"
	"os"
	"os/signal"
	"syscall"

	"github.com/cockroachdb/errors"
	"github.com/spf13/cobra"
	"golang.org/x/term"

	"github.com/rangekit/rangekit"
	"github.com/rangekit/rangekit/kv"
)

// The exit codes, besides zero.
const (
	exitFailed      = 1
	exitNotFound    = 2
	exitAmbiguous   = 3
	exitUnmet       = 4
	exitInterrupted = 130
)

// defaultAddr is where a node listens, and a client looks for one, unless told.
const defaultAddr = "127.0.0.1:7420"

// env is what a subcommand gets from outside, besides its context and arguments.
type env struct {
	stdin                          io.Reader
	stdout, stderr                 io.Writer
	stdoutTerminal, stderrTerminal bool
	terminal                       *terminal // Nil unless stdout is one.
	listen, addr                   string    // The defaults of --listen and --addr.
	machine                        rangekit.StateMachine
}

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	context.AfterFunc(ctx, stop)   // The first signal cleans up, and a second kills.
	signal.Ignore(syscall.SIGPIPE) // A closed pipe must not cut the clean-up short.
	e := env{
		stdin: os.Stdin, stdout: os.Stdout, stderr: os.Stderr,
		stdoutTerminal: term.IsTerminal(int(os.Stdout.Fd())), stderrTerminal: term.IsTerminal(int(os.Stderr.Fd())),
		listen: defaultAddr, addr: defaultAddr, machine: kv.Machine{},
	}
	if e.stdoutTerminal {
		e.terminal = &terminal{in: os.Stdin, out: os.Stdout}
	}
	if addr := os.Getenv("RANGEKIT_ADDR"); addr != "" {
		e.addr = addr
	}
	os.Exit(run(ctx, e, os.Args[1:]))
}

func rootCommand(e env) *cobra.Command {
	root := &cobra.Command{
		Use:           "rangekit",
		Short:         "Raft-replicated ranges that split, move and scatter while they serve",
		Version:       rangekit.Version(),
		SilenceUsage:  true,
		SilenceErrors: true,
	}
	group := func(title string, commands ...*cobra.Command) {
		root.AddGroup(&cobra.Group{ID: title, Title: title + ":"})
		for _, cmd := range commands {
			cmd.GroupID = title
			root.AddCommand(cmd)
		}
	}
	group("Run nodes", demoCommand(e), initCommand(e), certsCommand(e), startCommand(e), recoverCommand(e))
	group("Read and write", getCommand(e), putCommand(e), deleteCommand(e), batchCommand(e), scanCommand(e), countCommand(e), watchCommand(e))
	group("Back up and load", exportCommand(e), importCommand(e))
	group("Inspect", topCommand(e), rangesCommand(e), storesCommand(e), historyCommand(e), checkCommand(e))
	group("Change", splitCommand(e), mergeCommand(e), relocateCommand(e), scatterCommand(e), cancelCommand(e), policyCommand(e),
		drainCommand(e), undrainCommand(e), retireCommand(e))
	root.SetOut(e.stdout)
	root.SetErr(e.stderr)
	root.SetFlagErrorFunc(misuse)
	return root
}

// run runs one command line, and returns its exit code.
func run(ctx context.Context, e env, args []string) int {
	stdout := &latch{w: e.stdout}
	e.stdout = stdout
	root := rootCommand(e)
	root.SetArgs(args)
	err := root.ExecuteContext(ctx)
	if err == nil && stdout.err != nil && !errors.Is(stdout.err, syscall.EPIPE) {
		err = errors.Wrap(stdout.err, "the output is incomplete")
	}
	if err == nil {
		return 0
	}
	code := exitFailed
	switch {
	case ctx.Err() != nil:
		code, err = exitInterrupted, errors.Wrap(err, "interrupted")
	case errors.Is(err, errNotFound):
		code = exitNotFound
	case errors.Is(err, errUnmet):
		code = exitUnmet
	case errors.Is(err, rangekit.ErrAmbiguous):
		code = exitAmbiguous
	}
	e.warnf("%v", err)
	for _, hint := range advice(err) {
		e.warnf("%s", hint)
	}
	return code
}
