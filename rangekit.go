// Package rangekit keeps a storage node's keys in Raft-replicated ranges, and
// moves, splits, merges and scatters those ranges while they serve.
//
// The host supplies a [StateMachine], calls [Init] once for the cluster and
// [Open] on each node, and then uses the [Client] of any node, or one from [Dial].
// Package kv has a ready-made machine, and package rangetest runs a whole
// cluster in memory for tests.
package rangekit

import (
	"context"
	"crypto/tls"
	"log/slog"
	"net"
	"reflect"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/rangekit/rangekit/internal/node"
	"github.com/rangekit/rangekit/rangedesc"
)

// Options configure a node.
type Options struct {
	// Dirs has one directory for each store. A missing or empty one joins as a new store.
	Dirs []string
	// Listen defaults to "127.0.0.1:0".
	Listen string
	// Listener, in place of Listen, is a socket that the host has opened. The node takes it over,
	// and closes it on Close or if Open fails.
	Listener net.Listener
	// Advertise is where peers reach this node. It is required with a wildcard Listen.
	Advertise string
	// Join lists any members. It is required when every directory is empty, and is
	// resolved again on each start.
	Join []string
	// Machine is required, and must behave the same on every node.
	Machine StateMachine
	// MachineName says which machine that is. The cluster records it, and refuses a
	// node with another. It defaults to the machine's Go type with its import path,
	// without any pointer, so set it to the old name if you rename or move the type.
	MachineName string
	// MachineVersion is yours to raise when the machine learns a new command. See
	// Client.MachineVersion.
	MachineVersion int
	// SplitKey, if set, returns the first key of key's record. No split cuts a record.
	SplitKey func(key []byte) []byte
	// Lead, if set, is called for each range while this node leads it, on a goroutine of its own.
	// ctx ends when the node stops leading the range or closes, or the range's span changes. Lead
	// must then return: the node's next call for that range waits for it, and so does Close. It may be
	// called before Open has returned. If it returns or panics early, it is not called again until
	// the next change.
	//
	// A leader that is cut off takes some seconds to find that out, and another may lead meanwhile.
	// So give its writes l.Fence.
	Lead func(ctx context.Context, l Leadership)
	// Locality says where the node is, widest first: "region=eu,zone=a".
	Locality string
	// TLS is mutual: it needs the node's certificate, and the cluster's authority
	// in RootCAs. Off loopback, Open refuses to start without TLS or Insecure.
	//
	// To renew the certificate with no restart, give it by GetCertificate and leave
	// Certificates empty. The node dials with that too, unless GetClientCertificate is
	// set, and calls it every 2 s, with no connection, to learn the expiry.
	TLS      *tls.Config
	Insecure bool
	// Manual turns off automatic placement, split and merge for the ranges that
	// this node leads. Clean-up still runs.
	Manual bool
	// Logger gets failures, and little else above the debug level. Nil discards.
	Logger *slog.Logger
	// Events are called as operations and snapshots end, and when a replica halts.
	Events Events
	// Registerer, if set, gets the node's Prometheus metrics until Close.
	Registerer prometheus.Registerer
	// SnapshotRate is the most bytes a second of large snapshots, in and out, for
	// each store. It defaults to 2 GiB, and falls as far as 64 MiB while that slows
	// requests. Default deadlines allow for the lowest rate of any live node.
	SnapshotRate int64
	// CacheBytes is each store's block cache, 256 MiB by default. Less than 4 MiB counts as that.
	// Its memtables take half as much again, up to 128 MiB. docs/limits.md lists all of
	// a store's memory.
	CacheBytes int64
}

// Node is a running member of a cluster, and a client of it.
type Node struct {
	*Client
	node *node.Node
}

// Init makes dir, which must be missing or empty, the first store of a new
// cluster. Call it once for the cluster, never on each start.
func Init(dir string) error { return node.Init(context.Background(), dir) }

// Open starts a node. One that has run before needs no peer to be up. ctx bounds
// only the start. It fails with [ErrWrongMachine] if the cluster runs another machine,
// and with [ErrStaleStore] if each of the stores is an old copy or a twin.
//
// If a store is too damaged to open and another opens, the node starts without it, and
// says so in Events.Halt and StoreInfo.Failure. A directory that is locked, not
// permitted, of another cluster or of a newer format always fails the start.
func Open(ctx context.Context, o Options) (*Node, error) {
	n, err := node.Open(ctx, node.Config{
		Dirs:           o.Dirs,
		Listen:         o.Listen,
		Listener:       o.Listener,
		Advertise:      o.Advertise,
		Join:           o.Join,
		Machine:        adaptMachine(o.Machine),
		MachineType:    reflect.TypeOf(o.Machine),
		MachineName:    o.MachineName,
		MachineVersion: o.MachineVersion,
		SplitKey:       o.SplitKey,
		Lead:           adaptLead(o.Lead),
		Locality:       o.Locality,
		TLS:            o.TLS,
		Insecure:       o.Insecure,
		Manual:         o.Manual,
		Logger:         o.Logger,
		Events:         o.Events.internal(),
		Registerer:     o.Registerer,
		SnapshotRate:   o.SnapshotRate,
		CacheBytes:     o.CacheBytes,
	})
	if err != nil {
		return nil, publicError(err)
	}
	return &Node{Client: newClient(n.Router, n.Close), node: n}, nil
}

// Addr returns where peers and clients reach the node.
func (n *Node) Addr() string { return n.node.Addr() }

// StoreIDs returns the node's stores, in the order of Options.Dirs. For a directory that
// did not open, it has the store that the directory held, or zero if the node cannot tell.
func (n *Node) StoreIDs() []rangedesc.StoreID { return n.node.StoreIDs() }

// Close hands the node's leaderships over, for up to 5 s, answers the requests
// under way, and stops every goroutine. If a disk or the state machine has
// stalled, it gives up after 30 s more with an error, and the node finishes
// closing when the stall ends. It may be called more than once.
func (n *Node) Close() error { return n.Client.Close() }

// DialOptions configure a client outside any node.
type DialOptions struct {
	// Addrs lists any nodes. The client learns the rest, and follows them as they are
	// replaced. It calls a node that it cannot reach through one that it can.
	Addrs []string
	// These are as in Options. Locality says which replica is the nearest: see ReadMode.
	Locality string
	TLS      *tls.Config
	Insecure bool
}

// Dial returns a client once one of the nodes answers. It waits for that as a
// request would, unless they all refuse it. If those that answer are of different
// clusters, it takes the one that has the most of them, and refuses a tie.
func Dial(ctx context.Context, o DialOptions) (*Client, error) {
	router, err := node.Dial(ctx, o.Addrs, o.Locality, o.TLS, o.Insecure)
	if err != nil {
		return nil, publicError(err)
	}
	closeRouter := func() error {
		router.Close()
		return nil
	}
	return newClient(router, closeRouter), nil
}
