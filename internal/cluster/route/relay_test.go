package route

import (
	"context"
	"errors"
	"log/slog"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/rangekit/rangekit/internal/base"
	"github.com/rangekit/rangekit/internal/cluster"
	"github.com/rangekit/rangekit/internal/net/transport"
	"github.com/rangekit/rangekit/internal/testing/memnet"
	"github.com/rangekit/rangekit/internal/wire"
	"github.com/rangekit/rangekit/rangedesc"
)

// fakeCluster is a network of nodes that only relay, and give their directories.
type fakeCluster struct {
	*memnet.Net
	t *testing.T

	mu   sync.Mutex
	path []rangedesc.NodeID // The nodes that have been called, in order.
}

func nodeAt(id rangedesc.NodeID, host string) wire.NodeInfo {
	return wire.NodeInfo{Node: id, Addr: host + ":1", Incarnation: 1, Live: true, Protocol: wire.NewestProtocol}
}

// router returns a router on a host, which has heard of these nodes.
func (f *fakeCluster) router(host string, hello wire.Hello, known ...wire.NodeInfo) *Router {
	directory := cluster.NewDirectory(hello)
	for _, node := range known {
		directory.Report(node)
	}
	r := New(f.Host(host), directory, directory, nil, nil)
	f.t.Cleanup(r.Close)
	return r
}

func (f *fakeCluster) serve(host string, hello wire.Hello, known ...wire.NodeInfo) {
	listener, err := f.Host(host).Listen(f.t.Context(), host+":1")
	if err != nil {
		f.t.Fatal(err)
	}
	r := f.router(host, hello, known...)
	server := transport.Serve(listener, r.directory, fakeNode{fakeCluster: f, router: r}, slog.New(slog.DiscardHandler))
	f.t.Cleanup(server.Close)
}

type fakeNode struct {
	transport.Handler
	fakeCluster *fakeCluster
	router      *Router
}

func (n fakeNode) Call(ctx context.Context, req *wire.Request) (wire.Response, error) {
	n.fakeCluster.mu.Lock()
	n.fakeCluster.path = append(n.fakeCluster.path, n.router.self)
	n.fakeCluster.mu.Unlock()
	if req.Onward != 0 {
		return n.router.Relay(ctx, req)
	}
	return wire.Response{Directory: new(n.router.directory.Snapshot())}, nil
}

func TestCallGoesThroughANodeThatReachesItsTarget(t *testing.T) {
	type path = []rangedesc.NodeID
	for name, c := range map[string]struct {
		cut  []string // The hosts that cannot reach the target.
		edit func(relay *wire.NodeInfo)
		open bool // The client has a connection to the relay.
		path path
		want error
	}{
		"the way is open":                           {path: path{1}},
		"the way is cut":                            {cut: []string{"client"}, path: path{2, 1}},
		"the relay's is too":                        {cut: []string{"client", "b"}, path: path{2}, want: base.ErrUnreachable},
		"the relay says so":                         {cut: []string{"client"}, edit: func(n *wire.NodeInfo) { n.Misses = path{1} }, want: base.ErrUnreachable},
		"the relay is too old":                      {cut: []string{"client"}, edit: func(n *wire.NodeInfo) { n.Protocol = 1 }, want: base.ErrUnreachable},
		"the relay is said to be down, but answers": {cut: []string{"client"}, edit: func(n *wire.NodeInfo) { n.Live = false }, open: true, path: path{2, 1}},
		"the relay is said to be down":              {cut: []string{"client"}, edit: func(n *wire.NodeInfo) { n.Live = false }, want: base.ErrUnreachable},
		"the relay is closing":                      {cut: []string{"client"}, edit: func(n *wire.NodeInfo) { n.Closing = true }, want: base.ErrUnreachable},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				f := &fakeCluster{Net: memnet.New(1), t: t}
				target, relay := nodeAt(1, "a"), nodeAt(2, "b")
				if c.edit != nil {
					c.edit(&relay)
				}
				f.serve("a", wire.Hello{Cluster: "ours", From: 1})
				f.serve("b", wire.Hello{Cluster: "ours", From: 2}, target)
				for _, host := range c.cut {
					f.Cut(host, "a")
				}
				client := f.router("client", wire.Hello{Cluster: "ours"}, target, relay)
				ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
				defer cancel()
				if c.open {
					if _, err := client.caller.Greet(ctx, targetOf(relay)); err != nil {
						t.Fatal(err)
					}
				}
				began := time.Now()
				_, err := client.callNode(ctx, 1, &wire.Request{Kind: wire.KindDirectory})
				if !errors.Is(err, c.want) || !slices.Equal(f.path, c.path) {
					t.Errorf("got %v by way of %v, want %v by way of %v", err, f.path, c.want, c.path)
				}
				if took := time.Since(began); err == nil && took > 2*detourAfter {
					t.Errorf("it took %v", took)
				}
			})
		})
	}
}

func TestClientFindsAMemberThatHasTakenOverAnAddress(t *testing.T) {
	for name, want := range map[string]bool{"ours": true, "another": false} {
		synctest.Test(t, func(t *testing.T) {
			f := &fakeCluster{Net: memnet.New(1), t: t}
			f.serve("a", wire.Hello{Cluster: name, From: 4}, nodeAt(4, "a"))
			client := f.router("client", wire.Hello{Cluster: "ours"}, nodeAt(1, "a"))
			client.refresh(t.Context())
			if _, found := client.directory.Node(4); found != want {
				t.Errorf("a node of the cluster %q: found is %v", name, found)
			}
		})
	}
}
