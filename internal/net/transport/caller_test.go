package transport

import (
	"context"
	"errors"
	"log/slog"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/rangekit/rangekit/internal/base"
	"github.com/rangekit/rangekit/internal/wire"
	"github.com/rangekit/rangekit/rangedesc"
)

// pipes is a network, a connection and a listener in one, with a single server.
type pipes struct {
	Network
	Listener
	handle func(Lane, wire.Stream, bool)
	silent atomic.Bool // It answers no ping.
}

func (p *pipes) Ping(ctx context.Context) error {
	if p.silent.Load() {
		<-ctx.Done()
	}
	return ctx.Err()
}

func (p *pipes) Connect(context.Context, string) (Conn, error) { return p, nil }
func (p *pipes) Serve(handle func(Lane, wire.Stream, bool))    { p.handle = handle }
func (p *pipes) Close()                                        {}

func (p *pipes) Open(_ context.Context, lane Lane) (wire.Stream, error) {
	near, far := newPipe()
	go func() { p.handle(lane, far, true); far.Close() }()
	return near, nil
}

type anyone struct{}

func (anyone) Greeting(rangedesc.NodeID) wire.Hello   { return wire.Hello{} }
func (anyone) Admit(*wire.Hello) error                { return nil }
func (anyone) Vet(context.Context, *wire.Hello) error { return nil }

// sleeper answers a call after as many seconds as its payload has bytes.
type sleeper struct{ Handler }

func (sleeper) Call(ctx context.Context, req *wire.Request) (wire.Response, error) {
	select {
	case <-time.After(time.Duration(len(req.Payload)) * time.Second):
		return wire.Response{}, nil
	case <-ctx.Done():
		return wire.Response{}, base.ErrBusy
	}
}

func withServer(t *testing.T, test func(t *testing.T, net *pipes, server *Server, call func(context.Context, wire.Kind, int) error)) {
	synctest.Test(t, func(t *testing.T) {
		net := new(pipes)
		server, caller := Serve(net, anyone{}, sleeper{}, slog.New(slog.DiscardHandler)), NewCaller(net, anyone{})
		defer server.Close()
		defer caller.Close()
		test(t, net, server, func(ctx context.Context, kind wire.Kind, seconds int) error {
			ctx, cancel := context.WithTimeout(ctx, time.Hour)
			defer cancel()
			_, err := caller.Call(ctx, Target{}, &wire.Request{Kind: kind, Payload: make([]byte, seconds), Admin: &wire.Admin{}})
			return err
		})
	})
}

func TestSlowCallOutlastsTheWatchButSilenceDoesNot(t *testing.T) {
	withServer(t, func(t *testing.T, _ *pipes, _ *Server, call func(context.Context, wire.Kind, int) error) {
		if err := call(t.Context(), wire.KindWrite, 60); err != nil {
			t.Error(err)
		}
	})
	withServer(t, func(t *testing.T, net *pipes, _ *Server, call func(context.Context, wire.Kind, int) error) {
		net.handle = func(_ Lane, stream wire.Stream, _ bool) {
			for err := stream.Send(greeting(anyone{}, 0, nil)); err == nil; {
				_, err = stream.Recv()
			}
		}
		net.silent.Store(true)
		began := time.Now()
		if err := call(t.Context(), wire.KindWrite, 0); !errors.Is(err, base.ErrAmbiguous) || time.Since(began) > pingEvery+pingWait {
			t.Errorf("got %v after %v", err, time.Since(began))
		}
	})
}

func TestLeaveAnswersWhatRanAndDisownsTheRest(t *testing.T) {
	withServer(t, func(t *testing.T, _ *pipes, server *Server, call func(context.Context, wire.Kind, int) error) {
		first := make(chan error, 1)
		go func() { first <- call(t.Context(), wire.KindWrite, 1) }()
		synctest.Wait()
		go server.Leave()
		synctest.Wait()
		during, ran := call(t.Context(), wire.KindWrite, 0), <-first
		if after := call(t.Context(), wire.KindWrite, 0); ran != nil || !errors.Is(during, base.ErrNodeClosing) || !errors.Is(after, base.ErrNodeClosing) {
			t.Errorf("before: %v; during: %v; after: %v", ran, during, after)
		}
	})
}

func TestDialAfterLeaveIsBouncedAndNotRefused(t *testing.T) {
	withServer(t, func(t *testing.T, net *pipes, server *Server, call func(context.Context, wire.Kind, int) error) {
		server.Leave()
		err := call(t.Context(), wire.KindWrite, 0)
		if !errors.Is(err, base.ErrNodeClosing) || errors.Is(err, base.ErrRefused) || errors.Is(err, base.ErrAmbiguous) {
			t.Errorf("got %v", err)
		}

		// Protocol 1 knows only the first 21 classes, and must find just ErrNotLeader among them.
		_, hello, _ := dial(t.Context(), net, anyone{}, CallLane, 0, "")
		if hello.Error == nil {
			t.Fatal("the greeting has no error")
		}
		old := (&wire.Error{Classes: hello.Error.Classes & (1<<21 - 1)}).Err()
		for _, class := range base.Classes() {
			if errors.Is(old, class) != errors.Is(class, base.ErrNotLeader) {
				t.Errorf("protocol 1 is wrong about the class %q", class)
			}
		}
	})
}

func TestCancelledOperationStillLearnsItsOutcome(t *testing.T) {
	withServer(t, func(t *testing.T, _ *pipes, _ *Server, call func(context.Context, wire.Kind, int) error) {
		for kind, want := range map[wire.Kind]error{wire.KindRelocate: base.ErrBusy, wire.KindWrite: base.ErrAmbiguous} {
			ctx, cancel := context.WithCancel(t.Context())
			time.AfterFunc(time.Second, cancel)
			if err := call(ctx, kind, 60); !errors.Is(err, want) {
				t.Errorf("kind %d: got %v, want %v", kind, err, want)
			}
		}
	})
}

func TestCallWaitsForARedialOnALongLink(t *testing.T) {
	withServer(t, func(t *testing.T, net *pipes, _ *Server, call func(context.Context, wire.Kind, int) error) {
		serve := net.handle
		var last wire.Stream
		net.handle = func(lane Lane, stream wire.Stream, verified bool) {
			time.Sleep(3 * redialWait)
			last = stream
			serve(lane, stream, verified)
		}
		for range 2 {
			if err := call(t.Context(), wire.KindRead, 0); err != nil {
				t.Fatal(err)
			}
			last.Close()
			synctest.Wait()
		}
	})
}
