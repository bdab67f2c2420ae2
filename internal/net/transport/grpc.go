package transport

import (
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"net"
	"net/url"
	"time"

	"github.com/cockroachdb/errors"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/keepalive"
	"google.golang.org/grpc/mem"
	"google.golang.org/grpc/resolver"
	"google.golang.org/grpc/resolver/manual"
	"google.golang.org/grpc/status"

	"github.com/rangekit/rangekit/internal/base"
	"github.com/rangekit/rangekit/internal/errs"
	"github.com/rangekit/rangekit/internal/wire"
)

const (
	service = "rangekit.Node"
	// Fixed windows bound the memory of a stream, and spare the pings with which
	// gRPC would size them.
	streamWindow = 4 << 20
	connWindow   = 32 << 20
	ioBuffer     = 128 << 10
	maxStreams   = 1024 // On one connection. It is more than a store keeps waiting, so a ping finds room.
)

func (l Lane) String() string { return [...]string{"Raft", "Call", "Snapshot"}[l] }

// GRPC is the Network of production.
type GRPC struct {
	buffers  mem.BufferPool
	tls      *tls.Config // Nil for plain text.
	anywhere bool        // Addresses off loopback are allowed.
}

// NewGRPC returns a network that uses mutual TLS. With no config it uses plain
// text, and unless that is called insecure, only on loopback.
func NewGRPC(config *tls.Config, allowInsecure bool) (*GRPC, error) {
	if config == nil {
		return &GRPC{anywhere: allowInsecure, buffers: newBuffers()}, nil
	}
	config, err := mutual(config)
	return &GRPC{tls: config, anywhere: true, buffers: newBuffers()}, err
}

func (g *GRPC) credentials() credentials.TransportCredentials {
	if g.tls == nil {
		return insecure.NewCredentials()
	}
	return credentials.NewTLS(g.tls)
}

// resolve looks addr up. It refuses plain text to or from an address that is not on loopback.
func (g *GRPC) resolve(ctx context.Context, addr string) (found []resolver.Address, err error) {
	host, port, err := net.SplitHostPort(addr)
	if err != nil {
		return nil, err
	}
	ips, err := net.DefaultResolver.LookupNetIP(ctx, "ip", cmp.Or(host, "0.0.0.0"))
	for _, ip := range ips {
		if !ip.IsLoopback() && !g.anywhere {
			problem := fmt.Sprintf("is needed for %q, which is not a loopback address, unless Insecure allows plain text", addr)
			return nil, errs.Mark(&base.OptionError{Option: "TLS", Problem: problem}, base.ErrRefused)
		}
		found = append(found, resolver.Address{Addr: net.JoinHostPort(ip.Unmap().String(), port)})
	}
	return found, err
}

// Connect implements Network.
func (g *GRPC) Connect(ctx context.Context, addr string) (Conn, error) {
	found, err := g.resolve(ctx, addr)
	if err != nil {
		return nil, err
	}
	// gRPC is given the result, so that a slow lookup is made once, and takes none of the
	// time for the dial.
	resolved := manual.NewBuilderWithScheme("rangekit")
	resolved.InitialState(resolver.State{Addresses: found})
	observed := &observer{TransportCredentials: g.credentials(), connection: new(connection)}
	conn, err := grpc.NewClient("rangekit:///"+url.PathEscape(addr),
		grpc.WithResolvers(resolved), grpc.WithAuthority(addr),
		grpc.WithTransportCredentials(observed), grpc.WithNoProxy(), grpc.WithDisableRetry(), grpc.WithIdleTimeout(0),
		grpc.WithStaticStreamWindowSize(streamWindow), grpc.WithStaticConnWindowSize(connWindow),
		grpc.WithReadBufferSize(ioBuffer), grpc.WithWriteBufferSize(ioBuffer),
		grpc.WithDefaultCallOptions(grpc.ForceCodecV2(frameCodec{}), grpc.MaxCallRecvMsgSize(wire.MaxFrameBytes)),
	)
	return grpcConn{buffers: g.buffers, conn: conn, addr: addr, plain: g.tls == nil, seen: observed.connection}, err
}

type grpcConn struct {
	buffers mem.BufferPool
	conn    *grpc.ClientConn
	addr    string
	plain   bool
	seen    *connection
}

func (c grpcConn) Close() { _ = c.conn.Close() } // It fails only when closed twice.

func (c grpcConn) Open(ctx context.Context, lane Lane) (wire.Stream, error) {
	life, end := context.WithCancel(context.Background())
	detach := context.AfterFunc(ctx, end) // ctx bounds only the opening.
	defer detach()
	stream, err := c.conn.NewStream(life, &grpc.StreamDesc{ClientStreams: true, ServerStreams: true}, "/"+service+"/"+lane.String())
	if err != nil {
		end()
		return nil, c.diagnose(ctx, err)
	}
	return newStream(stream, end, lane, c.buffers), nil
}

// Ping calls a method that no node has. gRPC's refusal is an answer, from any version.
func (c grpcConn) Ping(ctx context.Context) error {
	before := c.seen.reads.Load()
	err := c.conn.Invoke(ctx, "/"+service+"/Ping", new(frame), new(frame))
	if c.seen.reads.Load() != before {
		return nil
	}
	return explain(err)
}

// diagnose says why a stream could not be opened. It is a refusal if the two ends
// disagree over TLS, since that will not get better.
func (c grpcConn) diagnose(ctx context.Context, err error) error {
	if rejection := c.seen.rejection.Load(); rejection != nil {
		refusal := errs.Errorf("%w: %v", base.ErrRefused, *rejection)
		if invalid, ok := errs.As[x509.CertificateInvalidError](*rejection); ok && invalid.Reason == x509.Expired {
			return errs.Mark(refusal, base.ErrExpired)
		}
		return refusal
	}
	if c.plain && c.seen.made.Load() && speaksTLS(ctx, c.addr) {
		return errors.Newf("%w: it uses mutual TLS, and this end has no TLS config", base.ErrRefused)
	}
	return explain(err)
}

// explain drops gRPC's wrapping.
func explain(err error) error {
	if err == nil {
		return nil
	}
	return errors.New(status.Convert(err).Message())
}

// Listen implements Network.
func (g *GRPC) Listen(ctx context.Context, addr string) (Listener, error) {
	if _, err := g.resolve(ctx, addr); err != nil {
		return nil, err
	}
	socket, err := new(net.ListenConfig).Listen(ctx, "tcp", addr)
	if err != nil {
		return nil, err
	}
	return g.listenOn(socket), nil
}

func (g *GRPC) listenOn(socket net.Listener) Listener {
	return &grpcListener{buffers: g.buffers, socket: socket, plain: g.tls == nil, server: grpc.NewServer(
		grpc.Creds(g.credentials()), grpc.ForceServerCodecV2(frameCodec{}), grpc.MaxRecvMsgSize(wire.MaxFrameBytes),
		grpc.StaticStreamWindowSize(streamWindow), grpc.StaticConnWindowSize(connWindow),
		grpc.ReadBufferSize(ioBuffer), grpc.WriteBufferSize(ioBuffer), grpc.MaxConcurrentStreams(maxStreams),
		grpc.ConnectionTimeout(dialTimeout), grpc.KeepaliveParams(keepalive.ServerParameters{Time: 30 * time.Second}),
	)}
}

type grpcListener struct {
	buffers mem.BufferPool
	socket  net.Listener
	server  *grpc.Server
	plain   bool
	tasks   base.Tasks
}

func (l *grpcListener) Addr() string { return l.socket.Addr().String() }

func (l *grpcListener) Serve(handle func(Lane, wire.Stream, bool)) {
	desc := &grpc.ServiceDesc{ServiceName: service}
	for _, lane := range []Lane{RaftLane, CallLane, SnapshotLane} {
		desc.Streams = append(desc.Streams, grpc.StreamDesc{
			StreamName: lane.String(), ClientStreams: true, ServerStreams: true,
			// Only returning from here interrupts a stream, so handle runs beside it.
			Handler: func(_ any, stream grpc.ServerStream) error {
				life, end := context.WithCancel(stream.Context())
				defer end()
				started := l.tasks.Go(func() {
					defer end()
					handle(lane, newStream(stream, end, lane, l.buffers), l.plain || isNode(stream.Context()))
				})
				if started {
					<-life.Done()
				}
				return nil
			},
		})
	}
	l.server.RegisterService(desc, nil)
	l.tasks.Go(func() { _ = l.server.Serve(l.socket) }) // It retries what can be retried, and returns on Close.
}

func (l *grpcListener) Close() {
	l.server.Stop()
	_ = l.socket.Close() // Stop has closed it, if it was served.
	l.tasks.Close()
}
