package main

import (
	"github.com/spf13/cobra"

	"github.com/rangekit/rangekit"
)

func initCommand(e env) *cobra.Command {
	return &cobra.Command{
		Use:   "init DIR",
		Short: "Make DIR the first store of a new cluster",
		Long: `Make DIR, which must be missing or empty, the first store of a new cluster.
Run it once for the cluster. Other nodes start with --join.`,
		Args: takes(1, 1),
		RunE: func(_ *cobra.Command, args []string) error {
			if err := rangekit.Init(args[0]); err != nil {
				return err
			}
			e.printf("Made a new cluster. Start its first node with: rangekit start %q\n", args[0])
			return nil
		},
	}
}
