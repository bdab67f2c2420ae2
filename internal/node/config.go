package node

import (
	"cmp"
	"context"
	"crypto/tls"
	"fmt"
	"log/slog"
	"net"
	"path/filepath"
	"reflect"
	"slices"
	"strconv"
	"strings"

	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/prometheus/client_golang/prometheus"

	"github.com/rangekit/rangekit/internal/base"
	"github.com/rangekit/rangekit/internal/cluster/placement"
	"github.com/rangekit/rangekit/internal/net/transport"
	"github.com/rangekit/rangekit/internal/node/admin"
	"github.com/rangekit/rangekit/internal/node/lead"
	"github.com/rangekit/rangekit/internal/storage/disk"
	"github.com/rangekit/rangekit/internal/storage/store"
	"github.com/rangekit/rangekit/internal/wire"
)

// Config is the root package's Options, where its fields are documented.
type Config struct {
	Dirs              []string
	Listen, Advertise string
	Join              []string
	Machine           base.StateMachine
	MachineType       reflect.Type // Of the host's machine, if Machine is an adapter. It gives the default name.
	MachineName       string
	MachineVersion    int
	SplitKey          func(key []byte) []byte
	Locality          string
	TLS               *tls.Config
	Insecure, Manual  bool
	Logger            *slog.Logger
	Events            base.Events
	Registerer        prometheus.Registerer
	SnapshotRate      int64
	CacheBytes        int64
	Listener          net.Listener
	Lead              lead.Work

	socket *transport.Socket // Has Listener, if that is set.
	faults []*dirFault       // Of the Dirs that Open has given up on.
}

// Env is the world that a node runs in. The zero value is the real one.
type Env struct {
	Network        transport.Network
	FS             vfs.FS
	Tuning         store.Tuning
	MemTableBytes  uint64
	IngestBytes    int
	NoDelayedFlush bool
	NoRowTables    bool
	OnStep         admin.StepHook
	WrapMachine    func(base.StateMachine) base.StateMachine
	Opened         func(*Node) // Gives a test the node behind the public one.
}

type envKey struct{}

// WithEnv has Open and Dial, given the returned context, use env. It is how a
// test harness reaches through the public API without adding to it.
func WithEnv(ctx context.Context, env Env) context.Context {
	return context.WithValue(ctx, envKey{}, env)
}

// FS returns the file system that ctx stands for.
func FS(ctx context.Context) vfs.FS {
	if env, _ := ctx.Value(envKey{}).(Env); env.FS != nil {
		return env.FS
	}
	return vfs.Default
}

func envOf(ctx context.Context, config *tls.Config, insecure bool) (env Env, err error) {
	env, _ = ctx.Value(envKey{}).(Env)
	env.FS = FS(ctx)
	if env.Network == nil {
		env.Network, err = transport.NewGRPC(config, insecure)
	}
	return env, err
}

func badOption(option, format string, args ...any) error {
	return &base.OptionError{Option: option, Problem: fmt.Sprintf(format, args...)}
}

// clean checks c, and returns it with its defaults and in its plain form.
func (c Config) clean() (_ Config, err error) {
	switch {
	case c.Machine == nil:
		return c, badOption("Options.Machine", "is required")
	case len(c.Dirs) == 0 || len(c.Dirs) > wire.MaxStoresPerNode:
		return c, badOption("Options.Dirs", "needs from 1 to %d directories, and has %d", wire.MaxStoresPerNode, len(c.Dirs))
	case c.Listener != nil && strings.TrimSpace(c.Listen) != "":
		return c, badOption("Options.Listener", "stands in place of Listen, so give only one of them")
	case c.SnapshotRate < 0:
		return c, badOption("Options.SnapshotRate", "cannot be negative")
	case c.MachineVersion < 0:
		return c, badOption("Options.MachineVersion", "cannot be negative")
	case len(c.MachineName) > maxMachineName:
		return c, badOption("Options.MachineName", "has %d bytes, and the limit is %d", len(c.MachineName), maxMachineName)
	case c.CacheBytes < 0:
		return c, badOption("Options.CacheBytes", "cannot be negative")
	case c.CacheBytes > disk.MaxCacheBytes:
		return c, badOption("Options.CacheBytes", "is %d bytes, and the limit is %d TiB", c.CacheBytes, disk.MaxCacheBytes>>40)
	case c.CacheBytes != 0:
		c.CacheBytes = max(c.CacheBytes, disk.MinCacheBytes)
	}
	for i, dir := range c.Dirs {
		if strings.TrimSpace(dir) == "" {
			return c, badOption("Options.Dirs", "has an empty name")
		}
		if slices.ContainsFunc(c.Dirs[:i], func(o string) bool { return filepath.Clean(o) == filepath.Clean(dir) }) {
			return c, badOption("Options.Dirs", "lists %q twice", dir)
		}
	}
	c.MachineType = cmp.Or(c.MachineType, reflect.TypeOf(c.Machine))
	c.MachineName = cmp.Or(strings.TrimSpace(c.MachineName), typeName(c.MachineType))
	if c.Logger == nil {
		c.Logger = slog.New(slog.DiscardHandler)
	}
	c.Locality, err = placement.ParseLocality(c.Locality)
	if err != nil {
		return c, badOption("Options.Locality", "is malformed: %v", err)
	}
	c.Join, err = cleanAddrs("Options.Join", c.Join)
	if err != nil {
		return c, err
	}
	c.Listen = cmp.Or(strings.TrimSpace(c.Listen), "127.0.0.1:0")
	c.Advertise = strings.TrimSpace(c.Advertise)
	if c.Listener != nil {
		c.Listen = c.Listener.Addr().String()
		if _, err := checkAddr("", c.Listen); err != nil {
			return c, badOption("Options.Listener", "is at %q, which is no host and port", c.Listen)
		}
	}
	return c, c.checkOwnAddrs()
}

const maxMachineName = 1024

// typeName returns a machine's Go type with its import path, without any pointer.
func typeName(t reflect.Type) string {
	for t.Kind() == reflect.Pointer {
		t = t.Elem()
	}
	if t.Name() == "" {
		return t.String()
	}
	return t.PkgPath() + "." + t.Name()
}

func (c Config) checkOwnAddrs() error {
	wildcard, err := checkAddr("Options.Listen", c.Listen)
	switch {
	case err != nil:
	case c.Advertise != "":
		wildcard, err = checkAddr("Options.Advertise", c.Advertise)
		if wildcard {
			err = badOption("Options.Advertise", "is %q, which names no host that peers could reach", c.Advertise)
		}
	case wildcard && (c.TLS != nil || c.Insecure): // With neither, Listen refuses the address anyway.
		_, err = c.advertised(c.Listen)
	}
	return err
}

func checkAddr(option, addr string) (wildcard bool, err error) {
	host, port, err := net.SplitHostPort(addr)
	if err == nil {
		_, err = strconv.ParseUint(port, 10, 16)
	}
	if err != nil {
		return false, badOption(option, "has %q, which is not of the form host:port", addr)
	}
	return host == "" || net.ParseIP(host).IsUnspecified(), nil
}

func cleanAddrs(option string, addrs []string) (clean []string, err error) {
	for _, addr := range addrs {
		addr = strings.TrimSpace(addr)
		if addr == "" || slices.Contains(clean, addr) {
			continue
		}
		if _, err := checkAddr(option, addr); err != nil {
			return nil, err
		}
		clean = append(clean, addr)
	}
	return clean, nil
}

func (c Config) listen(ctx context.Context, network transport.Network) (transport.Listener, error) {
	if c.socket == nil {
		return network.Listen(ctx, c.Listen)
	}
	return c.socket.Lend(ctx, network)
}

// advertised returns where peers reach a node that listens at bound.
func (c Config) advertised(bound string) (string, error) {
	if wildcard, _ := checkAddr("", bound); c.Advertise == "" && wildcard {
		return "", badOption("Options.Advertise", "must say where peers reach this node, since it listens at the wildcard %q", c.Listen)
	}
	if host, port, _ := net.SplitHostPort(c.Advertise); port == "0" {
		_, port, _ = net.SplitHostPort(bound)
		return net.JoinHostPort(host, port), nil
	}
	return cmp.Or(c.Advertise, bound), nil
}

func (c Config) diskOptions(env Env, dir string) disk.Options {
	o := disk.Options{
		FS: env.FS, Dir: dir, Logger: c.Logger, CacheBytes: c.CacheBytes, Disks: len(c.Dirs),
		MemTableBytes: env.MemTableBytes, IngestBytes: env.IngestBytes, NoDelayedFlush: env.NoDelayedFlush, NoRowTables: env.NoRowTables,
	}
	if env.NoDelayedFlush { // A simulation must not depend on how many cores it has.
		o.Compactions = 1
	}
	return o
}
