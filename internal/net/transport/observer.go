package transport

import (
	"context"
	"crypto/tls"
	"net"
	"sync/atomic"

	"google.golang.org/grpc/credentials"

	"github.com/rangekit/rangekit/internal/errs"
)

// connection is what became of a dial. gRPC reports that only as text.
type connection struct {
	made      atomic.Bool           // Something accepted it.
	rejection atomic.Pointer[error] // One end would not take the other's TLS.
	reads     atomic.Uint64         // How often something has come from the far end.
}

// note keeps err if it is a rejection.
func (c *connection) note(err error) {
	_, untrusted := errs.As[*tls.CertificateVerificationError](err)
	_, notTLS := errs.As[tls.RecordHeaderError](err)
	op, isOp := errs.As[*net.OpError](err)
	alerted := isOp && op.Op == "remote error" // How crypto/tls passes on the far end's alert.
	if untrusted || notTLS || alerted {
		c.rejection.Store(&err)
	}
}

// observer is a dialler's credentials, which record what becomes of the dial.
type observer struct {
	credentials.TransportCredentials
	*connection
}

func (o *observer) Clone() credentials.TransportCredentials {
	return &observer{o.TransportCredentials.Clone(), o.connection}
}

func (o *observer) ClientHandshake(ctx context.Context, authority string, raw net.Conn) (net.Conn, credentials.AuthInfo, error) {
	o.made.Store(true)
	conn, info, err := o.TransportCredentials.ClientHandshake(ctx, authority, countedConn{raw, o.connection})
	if err != nil {
		o.note(err)
		return nil, nil, err
	}
	if _, secure := info.(credentials.TLSInfo); secure {
		conn = observedConn{conn, o.connection}
	}
	return conn, info, nil
}

// observedConn watches reads, since in TLS 1.3 the server rejects a certificate
// after the dialler's handshake has ended.
type observedConn struct {
	net.Conn
	*connection
}

func (c observedConn) Read(p []byte) (int, error) {
	n, err := c.Conn.Read(p)
	if err != nil {
		c.note(err)
	}
	return n, err
}

// countedConn counts the reads of a socket.
type countedConn struct {
	net.Conn
	*connection
}

func (c countedConn) Read(p []byte) (int, error) {
	n, err := c.Conn.Read(p)
	if n > 0 {
		c.reads.Add(1)
	}
	return n, err
}
