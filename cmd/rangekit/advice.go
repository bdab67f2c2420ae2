package main

import (
	"context"

	"github.com/cockroachdb/errors"

	"github.com/rangekit/rangekit"
)

// advice says what to do about err: its hints, or else what goes with its class. A class has
// many causes, so its advice must hold for all of them. Where that takes a look at the
// cluster, it sends the operator to a verb that looks.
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
		{rangekit.ErrConflict, `Import into an empty cluster, or delete the keys whose values are to be replaced. Running it again keeps what it has imported.`},
		{rangekit.ErrSpansRanges, `Keep its keys within one of the ranges that "rangekit ranges" lists, or join those with "rangekit merge". The policy may split them again.`},
		{rangekit.ErrInconsistent, `Move those ranges off the stores that differ with "rangekit relocate", and check those disks. If every replica is named, none is known to be right.`},
		{rangekit.ErrUnavailable, `See why, and what to do about it, with "rangekit ranges".`},
		{rangekit.ErrUnsafeChange, `See which stores are not live with "rangekit stores", and which replicas are halted or behind with "rangekit ranges".`},
		{errTimeout, `Try again with a longer --timeout, or see what holds it up with "rangekit ranges".`},
		{rangekit.ErrSnapshotFailed, `Check the new store's state and free space with "rangekit stores", and try again.`},
		{rangekit.ErrBusy, `See what has the range with "rangekit ranges", and try again when it has ended.`},
		{rangekit.ErrDescriptorChanged, `The range changed meanwhile. Look at it with "rangekit ranges", and try again.`},
		{rangekit.ErrUnplaceable, `Compare "rangekit policy" with "rangekit stores". Each replica of a range needs a node of its own, with a store that is live, has room, is not draining and meets the rules.`},
		{rangekit.ErrUnsplittable, `No split would divide its data, since a record is never cut. Its replicas can still be moved, with "rangekit relocate".`},
		{context.DeadlineExceeded, `See what holds it up with "rangekit ranges".`},
	} {
		if errors.Is(err, a.class) {
			return errors.GetAllHints(errors.WithHint(err, a.hint))
		}
	}
	return nil
}

// dialError says what to do about a failure to connect with s.
func dialError(err error, s security) error {
	var option *rangekit.OptionError
	switch {
	case errors.As(err, &option) && option.Option == "TLS":
		return errors.WithHint(err, "Give --ca, --cert and --key, or else --insecure.")
	case option != nil || errors.Is(err, context.Canceled):
		return textOnly(err.Error()) // It says all that there is to say.
	case errors.Is(err, rangekit.ErrRefused) && s.ca == "":
		return errors.WithHint(err, "If the node uses TLS, give --ca, --cert and --key.")
	case errors.Is(err, rangekit.ErrRefused):
		return errors.WithHint(err, "The node must use TLS too. Its certificate and --cert must both be signed by --ca and not have expired, and its own must name the host in --addr.")
	default:
		return errors.WithHint(err, `Name a node that is running ("rangekit start") with --addr.`)
	}
}
