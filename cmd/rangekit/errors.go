package main

import (
	"context"
	stderrors "errors"
	"fmt"
	"net"

	"github.com/cockroachdb/errors"
	"github.com/spf13/cobra"

	"github.com/rangekit/rangekit"
)

var (
	errNotFound = errors.New("no such key")
	errUnmet    = errors.New("a condition does not hold, so nothing was changed")
)

// errorf is for an error that quotes a key or a value. It keeps the runes ‹ and ›,
// which errors.Newf and errors.Wrapf take for marks of redaction and print as "?".
func errorf(format string, args ...any) error {
	return errors.WithStackDepth(fmt.Errorf(format, args...), 1)
}

// join is for errors that quote keys or values, whose ‹ and › errors.Join would lose too.
func join(errs ...error) error { return stderrors.Join(errs...) }

// textOnly is the text of an error without its classes. errors.Handled would lose ‹ and › too.
type textOnly string

func (e textOnly) Error() string { return string(e) }

// advice says what to do about err: its hints, or else what goes with its class.
func advice(err error) []string {
	if hints := errors.GetAllHints(err); len(hints) > 0 {
		return hints
	}
	for _, a := range []struct {
		class error
		hint  string
	}{
		{rangekit.ErrAmbiguous, `It may have taken effect, or may yet. Look with "rangekit get" or "rangekit ranges" before you repeat it.`},
		{context.Canceled, ""},
		{rangekit.ErrConflict, `Delete the keys that differ, or import into an empty cluster. Running it again keeps what it has imported.`},
		{rangekit.ErrSpansRanges, `See where the ranges end with "rangekit ranges", and join them with "rangekit merge".`},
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
		if errors.Is(err, a.class) {
			return errors.GetAllHints(errors.WithHint(err, a.hint))
		}
	}
	return nil
}

// misuse is the error of a wrong command line.
func misuse(cmd *cobra.Command, err error) error {
	return errorf("%w: see %q", err, cmd.CommandPath()+" --help")
}

// takes accepts from least to most arguments, or with a negative most, any more.
func takes(least, most int) cobra.PositionalArgs {
	return func(cmd *cobra.Command, args []string) error {
		if len(args) < least || most >= 0 && len(args) > most {
			return misuse(cmd, errorf("got %s, and the form is %q", count(len(args), "argument"), cmd.UseLine()))
		}
		return nil
	}
}

// startError sends the user to the command line only if that is what is wrong. An
// error about a directory gives its own remedy.
func startError(err error) error {
	var option *rangekit.OptionError
	var network *net.OpError
	switch {
	case errors.Is(err, rangekit.ErrNoCluster) && errors.As(err, &option):
		return errors.Newf(`--join names only this node, and %w: run "rangekit init DIR" once to make a new cluster, or name another member`, rangekit.ErrNoCluster)
	case errors.Is(err, rangekit.ErrNoCluster):
		return errors.Newf(`%w: run "rangekit init DIR" once to make a new cluster, or name a member of one with --join`, rangekit.ErrNoCluster)
	case errors.Is(err, rangekit.ErrWrongMachine):
		return errors.WithHint(err, "This command runs only the kv machine. Start the node with the program that the cluster's other nodes run.")
	case errors.As(err, &option) && option.Option == "TLS":
		return errors.WithHint(err, "Give --ca, --cert and --key, or else --insecure.")
	case option != nil || errors.As(err, &network):
		return errors.WithHint(inFlags(err), `See "rangekit start --help". Each node needs its own DIR and --listen, and a new one needs --join.`)
	default:
		return textOnly(err.Error()) // The advice that goes with its classes is for clients.
	}
}

// inFlags tells an error about one of the library's options in terms of the flag
// that sets it.
func inFlags(err error) error {
	flags := map[string]string{
		"DialOptions.Addrs": "--addr", "DialOptions.Locality": "--locality", "Options.Dirs": "the command line", "Options.Join": "--join",
		"Options.Listen": "--listen", "Options.Advertise": "--advertise", "Options.Locality": "--locality",
	}
	var bad *rangekit.OptionError
	if errors.As(err, &bad) && flags[bad.Option] != "" {
		return &rangekit.OptionError{Option: flags[bad.Option], Problem: bad.Problem}
	}
	return err
}
