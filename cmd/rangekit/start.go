package main

import (
	"context"
	"fmt"
	"log/slog"
	"sync/atomic"

	"github.com/cockroachdb/errors"
	"github.com/spf13/cobra"

	"github.com/rangekit/rangekit"
	"github.com/rangekit/rangekit/rangedesc"
)

// starter is the flags of start.
type starter struct {
	env
	options  rangekit.Options
	security security
	http     string
	json     bool
}

func startCommand(e env) *cobra.Command {
	s := starter{env: e, options: rangekit.Options{Machine: e.machine}}
	o, level := &s.options, slog.LevelInfo
	cmd := &cobra.Command{
		Use:   "start DIR...",
		Short: "Run a node, with one store in each DIR",
		Long: `Run a node, with one store in each DIR, until SIGTERM or Ctrl-C. It then hands
its leaderships over and exits with 0. A missing or empty DIR joins as a new store.

In any address, a bare port or ":port" is on loopback.`,
		Example: `  rangekit start data/1 --http 8080
  rangekit start data/2 --listen 7421 --join 7420`,
		Args: takes(1, -1),
		RunE: func(cmd *cobra.Command, dirs []string) (err error) {
			o.Dirs, o.Listen, o.Advertise, o.Join = dirs, hostPort(o.Listen), hostPort(o.Advertise), hostPorts(o.Join)
			o.Logger = slog.New(slog.NewTextHandler(e.stderr, &slog.HandlerOptions{Level: level}))
			if o.TLS, err = s.security.config(); err != nil {
				return err
			}
			o.Insecure = s.security.insecure
			return s.serve(cmd.Context())
		},
	}
	f := cmd.Flags()
	f.StringVar(&o.Listen, "listen", e.listen, "`ADDRESS` for peers and clients")
	f.StringVar(&o.Advertise, "advertise", "", "`ADDRESS` at which others reach this node, if not that of --listen")
	f.StringSliceVar(&o.Join, "join", nil, "`ADDRESSES` of any members of the cluster")
	f.StringVar(&o.Locality, "locality", "", "`TIERS` that say where the node is, widest first: region=eu,zone=a")
	f.BoolVar(&o.Manual, "manual", false, "no automatic placement, split or merge")
	f.Var((*size)(&o.SnapshotRate), "snapshot-rate", "the most bytes a second of large snapshots, for each store")
	f.Var((*size)(&o.CacheBytes), "cache", "the block cache of each store")
	f.StringVar(&s.http, "http", "", "serve the status page, /metrics, /healthz and /readyz at `ADDRESS`")
	f.TextVar(&level, "log-level", level, "the least `LEVEL` to log: debug, info, warn or error")
	f.BoolVar(&s.json, "json", false, "print JSON")
	s.security.addFlags(cmd)
	return cmd
}

func (s *starter) serve(parent context.Context) (err error) {
	var site *website
	if s.http != "" {
		// First, so that a port in use is found before a new store has joined.
		if site, err = newWebsite(parent, hostPort(s.http)); err != nil {
			return errors.Wrap(err, "--http")
		}
		defer site.close()
		s.options.Registerer = site.metrics
	}
	ctx, stop := context.WithCancelCause(parent)
	defer stop(nil)
	var stale atomic.Int32
	s.options.Events.Halt = func(e rangekit.HaltEvent) {
		if errors.Is(e.Err, rangekit.ErrStaleStore) && int(stale.Add(1)) == len(s.options.Dirs) {
			stop(e.Err) // The node has closed.
		}
	}
	node, err := rangekit.Open(parent, s.options)
	if err != nil {
		return startError(err)
	}
	defer func() {
		if why := context.Cause(ctx); errors.Is(why, rangekit.ErrStaleStore) {
			err = why
		}
		err = join(err, node.Close())
	}()
	ready := struct {
		Addr   string              `json:"addr"`
		Stores []rangedesc.StoreID `json:"stores"`
		HTTP   string              `json:"http,omitempty"`
	}{Addr: node.Addr(), Stores: node.StoreIDs()}
	text := fmt.Sprintf("Serving %s at %s\n", list(ready.Stores), ready.Addr)
	if site != nil {
		ready.HTTP = "http://" + site.listener.Addr().String() + "/"
		text += fmt.Sprintf("Status page at %s and metrics at %[1]smetrics\n", ready.HTTP)
	}
	if s.json {
		s.printJSON(ready)
	} else {
		s.printf("%s", text)
	}
	if site != nil {
		site.addProbes(node)
		return site.serve(ctx, node.Client, s.options.Logger)
	}
	<-ctx.Done()
	return nil
}
