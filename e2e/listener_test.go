package e2e_test

import (
	"errors"
	"net"
	"path/filepath"
	"testing"

	"github.com/rangekit/rangekit"
)

func TestNodeServesOnItsHostsListenerAndClosesIt(t *testing.T) {
	t.Parallel()
	listen := func() net.Listener {
		l, err := net.Listen("tcp", "127.0.0.1:0")
		check(t, err)
		return l
	}
	wantClosed := func(l net.Listener) {
		t.Helper()
		if err := l.Close(); !errors.Is(err, net.ErrClosed) {
			t.Errorf("closing it again gave %v", err)
		}
	}
	o := options(t, 1)
	check(t, rangekit.Init(o.Dirs[0]))
	o.Dirs = append(o.Dirs, filepath.Join(t.TempDir(), "new")) // So that the node starts twice.
	o.Listener = listen()
	n := open(t, o)
	put(t, dial(t, rangekit.DialOptions{Addrs: []string{o.Listener.Addr().String()}}), "k", "v")
	check(t, n.Close())
	wantClosed(o.Listener)

	o.Listener, o.Listen = listen(), "127.0.0.1:0"
	if _, err := rangekit.Open(t.Context(), o); !errors.As(err, new(*rangekit.OptionError)) {
		t.Errorf("with both, Open gave %v", err)
	}
	wantClosed(o.Listener)

	o.Listener, o.Listen, o.Advertise = offLoopback{listen()}, "", "127.0.0.1:1"
	if _, err := rangekit.Open(t.Context(), o); !errors.Is(err, rangekit.ErrRefused) {
		t.Errorf("in plain text off loopback, Open gave %v", err)
	}
	wantClosed(o.Listener)
}

// offLoopback only claims to be.
type offLoopback struct{ net.Listener }

func (offLoopback) Addr() net.Addr { return &net.TCPAddr{IP: net.IPv4zero, Port: 1} }
