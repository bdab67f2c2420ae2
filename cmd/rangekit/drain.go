package main

import (
	"context"
	"fmt"

	"github.com/cockroachdb/errors"
	"github.com/spf13/cobra"

	"github.com/rangekit/rangekit/rangedesc"
)

type drainJSON struct {
	Store    rangedesc.StoreID `json:"store"`
	Draining bool              `json:"draining"`
}

func drainCommand(e env) *cobra.Command {
	return e.verb(&cobra.Command{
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
		update, end := c.progress("draining")
		err = c.DrainWithProgress(ctx, store, update)
		if end(); err != nil && ctx.Err() != nil {
			return errors.WithHintf(err, `Wait again with "rangekit drain %v", or stop it with "rangekit undrain %[1]v".`, store)
		} else if err != nil {
			return err
		}
		c.report(drainJSON{store, true}, fmt.Sprintf(`%v is empty, and stays so until "rangekit undrain %[1]v".`, store))
		return nil
	})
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
		c.report(drainJSON{store, false}, fmt.Sprintf("%v takes replicas again.", store))
		return nil
	})
}
