package transport

import (
	"context"
	"net"
	"sync"

	"github.com/cockroachdb/errors"
)

// Socket is a host's listener. A node may start and stop several times as it opens, and each
// server closes what it listens on. So each gets a loan, and closing that leaves the socket open.
type Socket struct {
	listener net.Listener
	accepted chan accepted // Unbuffered.
	closed   chan struct{}
	accepts  sync.WaitGroup
	close    func()
}

type accepted struct {
	conn net.Conn
	err  error
}

// Share takes a listener over.
func Share(listener net.Listener) *Socket {
	s := &Socket{listener: listener, accepted: make(chan accepted), closed: make(chan struct{})}
	s.close = sync.OnceFunc(func() {
		close(s.closed)
		_ = listener.Close() // The host may have closed it already.
		s.accepts.Wait()
	})
	s.accepts.Go(s.accept)
	return s
}

// Close closes the host's listener. It does nothing on nil.
func (s *Socket) Close() {
	if s != nil {
		s.close()
	}
}

func (s *Socket) accept() {
	for {
		conn, err := s.listener.Accept()
		select {
		case s.accepted <- accepted{conn, err}:
		case <-s.closed:
			if err == nil {
				_ = conn.Close() // Nothing has been sent on it.
			}
			return
		}
	}
}

// Lend is network.Listen at the socket.
func (s *Socket) Lend(ctx context.Context, network Network) (Listener, error) {
	g, real := network.(*GRPC)
	if !real {
		return nil, errors.New("a network in memory has no use for a socket")
	}
	if _, err := g.resolve(ctx, s.listener.Addr().String()); err != nil {
		return nil, err
	}
	life, end := context.WithCancel(context.Background())
	return g.listenOn(&loan{socket: s, ended: life.Done(), end: end}), nil
}

// loan is a net.Listener.
type loan struct {
	socket *Socket
	ended  <-chan struct{}
	end    func()
}

func (l *loan) Addr() net.Addr { return l.socket.listener.Addr() }

func (l *loan) Accept() (net.Conn, error) {
	select {
	case a := <-l.socket.accepted:
		return a.conn, a.err
	case <-l.ended:
		return nil, net.ErrClosed
	}
}

func (l *loan) Close() error {
	l.end()
	return nil
}
