package transport

import (
	"context"
	"errors"
	"log/slog"
	"net"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/rangekit/rangekit/internal/base"
	"github.com/rangekit/rangekit/internal/wire"
)

// firewall is gRPC through a TCP proxy on loopback, which can forget its connections.
type firewall struct {
	*GRPC
	addr  string       // The proxy's.
	epoch atomic.Int32 // A connection made in an earlier one stays open and carries nothing.
}

// newFirewall starts a server of sleeper behind a firewall.
func newFirewall(t *testing.T) *firewall {
	network, err := NewGRPC(nil, false)
	must(t, err)
	listener, err := network.Listen(t.Context(), "127.0.0.1:0")
	must(t, err)
	server := Serve(listener, anyone{}, sleeper{}, slog.New(slog.DiscardHandler))
	proxy, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	f := &firewall{GRPC: network, addr: proxy.Addr().String()}
	var tasks sync.WaitGroup
	tasks.Go(func() {
		for {
			near, err := proxy.Accept()
			if err != nil {
				return
			}
			far, err := net.Dial("tcp", listener.Addr())
			if err != nil {
				_ = near.Close()
				continue
			}
			epoch := f.epoch.Load()
			tasks.Go(func() { f.forward(near, far, epoch) })
			tasks.Go(func() { f.forward(far, near, epoch) })
		}
	})
	t.Cleanup(func() {
		_ = proxy.Close()
		server.Close()
		tasks.Wait()
	})
	return f
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func (f *firewall) forward(from, to net.Conn, epoch int32) {
	defer func() { _ = to.Close() }()
	buf := make([]byte, 4<<10)
	for {
		n, err := from.Read(buf)
		if err != nil {
			return
		}
		if f.epoch.Load() == epoch {
			_, _ = to.Write(buf[:n]) // The other direction sees it fail.
		}
	}
}

func (f *firewall) Connect(ctx context.Context, addr string) (Conn, error) {
	conn, err := f.GRPC.Connect(ctx, addr)
	return hastyConn{Conn: conn, firewall: f, epoch: f.epoch.Load()}, err
}

// hastyConn spares the test most of pingWait, once the firewall has forgotten it.
type hastyConn struct {
	Conn
	firewall *firewall
	epoch    int32
}

func (c hastyConn) Ping(ctx context.Context) error {
	if c.firewall.epoch.Load() == c.epoch {
		return c.Conn.Ping(ctx)
	}
	ctx, cancel := context.WithTimeout(ctx, 20*time.Millisecond)
	defer cancel()
	return c.Conn.Ping(ctx)
}

func TestPingTellsALiveConnectionFromAForgottenOne(t *testing.T) {
	f := newFirewall(t)
	conn, err := f.Connect(t.Context(), f.addr)
	must(t, err)
	defer conn.Close()
	must(t, conn.Ping(t.Context()))
	f.epoch.Add(1)
	for range 10 { // What was already on its way counts as an answer.
		if conn.Ping(t.Context()) != nil {
			return
		}
	}
	t.Error("it still seems to answer")
}

func TestCallerReplacesAForgottenConnection(t *testing.T) {
	f := newFirewall(t)
	caller := NewCaller(f, anyone{})
	defer caller.Close()
	ctx, cancel := context.WithTimeout(t.Context(), 10*time.Second)
	defer cancel()
	write := func() error {
		_, err := caller.Call(ctx, Target{Addr: f.addr}, &wire.Request{Kind: wire.KindWrite})
		return err
	}
	must(t, write())
	f.epoch.Add(1)
	err := write()
	if err == nil || ctx.Err() != nil {
		t.Fatalf("the silence went unnoticed: %v", err)
	}
	err = write()
	for errors.Is(err, base.ErrUnreachable) && ctx.Err() == nil { // A call waits only a moment for a second dial.
		err = write()
	}
	must(t, err)
}
