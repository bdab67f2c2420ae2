package main

import (
	"context"
	"fmt"
	"slices"

	"github.com/cockroachdb/errors"
	"github.com/spf13/cobra"

	"github.com/rangekit/rangekit"
	"github.com/rangekit/rangekit/internal/diagnosis"
	"github.com/rangekit/rangekit/rangedesc"
)

type drainJSON struct {
	Store    rangedesc.StoreID `json:"store"`
	Draining bool              `json:"draining"`
	Advice   string            `json:"advice,omitempty"`
}

func drainCommand(e env) *cobra.Command {
	return dryRunFlag(e.verb(&cobra.Command{
		Use:   "drain STORE",
		Short: "Move every replica off a store, and keep it empty",
		Long: `Move every replica off a store, and wait until it has none. The cluster does the
moving, so Ctrl-C ends only the wait. The store takes no replicas until "undrain".`,
		Args: takes(1, 1),
	}, func(ctx context.Context, c *client, args []string) error {
		store, err := rangedesc.ParseStoreID(args[0])
		if err != nil {
			return err
		}
		if c.dryRun {
			return c.showPlan(c.PlanDrain(ctx, store))
		}
		update, end := c.progress("draining")
		err = c.DrainWithProgress(ctx, store, update)
		end()
		if err != nil && (ctx.Err() != nil || errors.Is(err, rangekit.ErrUnplaceable)) {
			again := fmt.Sprintf(`Wait again with "rangekit drain %v", or stop it with "rangekit undrain %[1]v".`, store)
			return withHints(err, append(advice(err), again))
		}
		if err != nil {
			return err
		}
		next := c.afterDrain(ctx, store)
		c.report(drainJSON{store, true, next}, fmt.Sprintf("%v is empty. %s", store, next))
		return nil
	}))
}

// afterDrain says what to do with a store that has just been drained.
func (c *client) afterDrain(ctx context.Context, id rangedesc.StoreID) string {
	status, err := c.Status(ctx, rangedesc.Span{}) // Without it, there is only less to say.
	if err == nil && !slices.ContainsFunc(status.Stores, func(s rangekit.StoreInfo) bool { return s.ID == id }) {
		return "It is retired."
	}
	store := diagnosis.Of(status).Store(id)
	if store.State != diagnosis.Drained {
		return `See whether it is safe to stop with "rangekit stores".`
	}
	return store.Advice()
}

func undrainCommand(e env) *cobra.Command {
	return e.verb(&cobra.Command{
		Use:   "undrain STORE",
		Short: "Let a drained store take replicas again",
		Args:  takes(1, 1),
	}, func(ctx context.Context, c *client, args []string) error {
		store, err := rangedesc.ParseStoreID(args[0])
		if err != nil {
			return err
		} else if err := c.Undrain(ctx, store); err != nil {
			return err
		}
		c.report(drainJSON{Store: store}, fmt.Sprintf("%v takes replicas again.", store))
		return nil
	})
}

func retireCommand(e env) *cobra.Command {
	type retireJSON struct {
		Store   rangedesc.StoreID `json:"store"`
		Retired bool              `json:"retired"`
	}
	return e.verb(&cobra.Command{
		Use:   "retire STORE",
		Short: "Take an empty store out of the cluster for good",
		Long: `Take a store out of the cluster for good, so that it is no longer listed or waited for.
It is refused while any range has a replica there: "drain" it first. This cannot be
undone. If the store is running it stops, as its node does with its last store.`,
		Args: takes(1, 1),
	}, func(ctx context.Context, c *client, args []string) error {
		store, err := rangedesc.ParseStoreID(args[0])
		if err != nil {
			return err
		}
		err = c.Retire(ctx, store)
		if errors.Is(err, rangekit.ErrAmbiguous) {
			return errors.WithHint(err, "It is safe to repeat.")
		}
		if err != nil {
			return err
		}
		c.report(retireJSON{store, true}, fmt.Sprintf("%v is retired. Its directory can be deleted, or emptied to join as a new store.", store))
		return nil
	})
}
