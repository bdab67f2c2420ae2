package rangekit

import (
	"context"

	"github.com/rangekit/rangekit/internal/base"
	"github.com/rangekit/rangekit/internal/cluster"
)

// MachineName returns the name of the cluster's state machine, as the client last
// heard it. It is empty while the cluster still speaks protocol 1.
func (c *Client) MachineName() string { return c.router.Directory().Record().Machine }

// MachineVersion returns the lowest Options.MachineVersion of any node, so a command
// that came with that version is safe to send. A node that is down counts with the
// version that it last had, unless it is retired: its stores are drained, or a
// recovery gave them up.
func (c *Client) MachineVersion(ctx context.Context) (int, error) {
	// Reading the record updates the directory, so that no node that has joined is missed.
	if _, err := c.router.Record(ctx, nil); err != nil {
		return 0, err
	}
	stores, err := c.router.Stores(ctx)
	return cluster.MachineVersion(stores), err
}

// Version returns the version of rangekit in this program, such as "v1.2.0". It is "(devel)"
// if the build has recorded none.
func Version() string { return base.Version() }
