package main

import (
	"context"
	"errors"
	"fmt"
	"net"
	"strings"

	"github.com/spf13/cobra"

	"github.com/rangekit/rangekit"
)

var errNotFound = errors.New("no such key")

// advised is an error that knows better than its class what to do next.
type advised struct {
	error
	next string
}

func (a advised) Unwrap() error { return a.error }

// nextStep says what to do about err, unless its own text must do.
func nextStep(err error) string {
	if a, ok := errors.AsType[advised](err); ok {
		return a.next
	}
	for _, a := range []advised{
		{rangekit.ErrAmbiguous, `It may have taken effect, or may yet. Look with "rangekit get" or "rangekit ranges" before you repeat it.`},
		{context.Canceled, ""},
		{rangekit.ErrInconsistent, `Move those ranges off the stores that differ with "rangekit relocate", and check those disks.`},
		{rangekit.ErrUnavailable, `Start the nodes that "rangekit stores" shows as down. If they are lost for good, see "rangekit recover --help".`},
		{rangekit.ErrUnsafeChange, `See which stores are live with "rangekit stores", and start the others or choose among these.`},
		{rangekit.ErrBusy, `See what has the range with "rangekit ranges", and try again when it has ended.`},
		{rangekit.ErrDescriptorChanged, `The range changed meanwhile. Look at it with "rangekit ranges", and try again.`},
		{rangekit.ErrUnplaceable, `Start more nodes, or ask for fewer replicas with "rangekit policy set".`},
		{rangekit.ErrUnsplittable, `Name the key to split at, in place of --half.`},
		{context.DeadlineExceeded, `Try again with a longer --timeout, or see what holds it up with "rangekit ranges".`},
		{rangekit.ErrSnapshotFailed, `Check the new store's state and free space with "rangekit stores", and try again.`},
	} {
		if errors.Is(err, a.error) {
			return a.next
		}
	}
	return ""
}

// misuse is the error of a wrong command line.
func misuse(cmd *cobra.Command, err error) error {
	return fmt.Errorf("%w: see %q", err, cmd.CommandPath()+" --help")
}

// takes accepts from least to most arguments, or with a negative most, any more.
func takes(least, most int) cobra.PositionalArgs {
	return func(cmd *cobra.Command, args []string) error {
		if len(args) < least || most >= 0 && len(args) > most {
			return misuse(cmd, fmt.Errorf("got %s, and the form is %q", count(len(args), "argument"), cmd.UseLine()))
		}
		return nil
	}
}

// startError sends the user to the command line only if that is what is wrong. An
// error about a directory gives its own remedy.
func startError(err error) error {
	told, next := inFlags{err}, ""
	if _, network := errors.AsType[*net.OpError](err); network || told.Error() != err.Error() {
		next = `See "rangekit start --help". Each node needs its own DIR and --listen, and a new one needs --join.`
	}
	return advised{told, next}
}

// inFlags is an error about the library's options, told in the command's flags.
type inFlags struct{ error }

func (e inFlags) Unwrap() error { return e.error }

func (e inFlags) Error() string {
	return strings.NewReplacer(
		"DialOptions.Addrs", "--addr", "Options.Dirs", "the command line", "Options.Join", "--join",
		"Options.Listen", "--listen", "Options.Advertise", "--advertise", "Options.Locality", "--locality",
		"call Init", `run "rangekit init DIR"`, "Init is", "init is", "TLS, or Insecure", "--ca, --cert and --key, or --insecure",
	).Replace(e.error.Error())
}
