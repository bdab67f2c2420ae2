package main

import (
	stderrors "errors"
	"fmt"
	"net"

	"github.com/cockroachdb/errors"
	"github.com/spf13/cobra"

	"github.com/rangekit/rangekit"
)

var (
	errNotFound = errors.New("no such key")
	errTimeout  = errors.New("--timeout has passed") // It marks a deadline that a longer one would move.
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
