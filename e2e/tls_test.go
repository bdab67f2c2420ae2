package e2e_test

import (
	"crypto/ed25519"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"errors"
	"net"
	"testing"
	"time"

	"github.com/rangekit/rangekit"
	"github.com/rangekit/rangekit/internal/cluster"
	"github.com/rangekit/rangekit/internal/cluster/route"
	"github.com/rangekit/rangekit/internal/net/transport"
	"github.com/rangekit/rangekit/internal/wire"
	"github.com/rangekit/rangekit/rangedesc"
)

type authority struct {
	t    *testing.T
	root tls.Certificate
}

func newAuthority(t *testing.T) *authority {
	a := &authority{t: t}
	a.root = a.sign(&x509.Certificate{IsCA: true, BasicConstraintsValid: true, KeyUsage: x509.KeyUsageCertSign})
	return a
}

func (a *authority) sign(cert *x509.Certificate) tls.Certificate {
	public, private, err := ed25519.GenerateKey(nil)
	check(a.t, err)
	cert.Subject = pkix.Name{CommonName: rand.Text()}
	if cert.NotAfter.IsZero() {
		cert.NotAfter = time.Now().Add(time.Hour)
	}
	signer := a.root
	if cert.IsCA {
		signer = tls.Certificate{Leaf: cert, PrivateKey: private}
	}
	der, err := x509.CreateCertificate(rand.Reader, cert, signer.Leaf, public, signer.PrivateKey)
	check(a.t, err)
	leaf, err := x509.ParseCertificate(der)
	check(a.t, err)
	return tls.Certificate{Certificate: [][]byte{der}, PrivateKey: private, Leaf: leaf}
}

func (a *authority) config(ip string, usages ...x509.ExtKeyUsage) *tls.Config {
	roots := x509.NewCertPool()
	roots.AddCert(a.root.Leaf)
	cert := a.sign(&x509.Certificate{ExtKeyUsage: usages, IPAddresses: []net.IP{net.ParseIP(ip)}})
	return &tls.Config{RootCAs: roots, Certificates: []tls.Certificate{cert}, MinVersion: tls.VersionTLS12}
}

func (a *authority) node() *tls.Config {
	return a.config("127.0.0.1", x509.ExtKeyUsageServerAuth, x509.ExtKeyUsageClientAuth)
}

func (a *authority) client() *tls.Config { return a.config("127.0.0.1", x509.ExtKeyUsageClientAuth) }

func secureOptions(t *testing.T, config *tls.Config, join ...string) rangekit.Options {
	o := options(t, 1, join...)
	o.TLS = config
	return o
}

func TestMutualTLS(t *testing.T) {
	t.Parallel()
	a, c := newAuthority(t), &testCluster{t: t}
	c.add(secureOptions(t, a.node()))
	c.add(secureOptions(t, a.node()))
	client := dial(t, rangekit.DialOptions{Addrs: []string{c.nodes[1].Addr()}, TLS: a.client()})
	put(t, client, "a", "1")
	place(t, client, "a", 2)
	wantValue(t, c.nodes[0].Client, "a", "1")
}

func TestStrangersAreToldWhy(t *testing.T) {
	t.Parallel()
	a := newAuthority(t)
	reloading, reloaded := a.node(), a.node()
	reloading.GetConfigForClient = func(*tls.ClientHelloInfo) (*tls.Config, error) { return reloaded, nil }
	impostor, anonymous := newAuthority(t).node(), a.node()
	impostor.RootCAs = anonymous.RootCAs
	anonymous.Certificates = nil
	withheld := anonymous.Clone()
	withheld.GetClientCertificate = func(*tls.CertificateRequestInfo) (*tls.Certificate, error) { return new(tls.Certificate), nil }

	for _, config := range []*tls.Config{a.node(), reloading} {
		n := (&testCluster{t: t}).add(secureOptions(t, config))
		addrs := []string{n.Addr()}
		for config, cause := range map[*tls.Config]string{
			nil: "TLS", newAuthority(t).node(): "unknown authority", impostor: "certificate", withheld: "certificate",
		} {
			wantError(t, tryDial(t, rangekit.DialOptions{Addrs: addrs, TLS: config}), rangekit.ErrRefused, cause)
			wantError(t, tryOpen(t, secureOptions(t, config, addrs...)), nil, cause)
		}
		wantError(t, tryDial(t, rangekit.DialOptions{Addrs: addrs, TLS: anonymous}), nil, "no certificate")
		awaitStores(t, dial(t, rangekit.DialOptions{Addrs: addrs, TLS: a.client()}), health, "n1/s1")
	}

	plain := []string{startCluster(t, 1).nodes[0].Addr()}
	wantError(t, tryDial(t, rangekit.DialOptions{Addrs: plain, TLS: a.client()}), rangekit.ErrRefused, "TLS")
	rootless := a.client()
	rootless.RootCAs = nil
	wantError(t, tryDial(t, rangekit.DialOptions{Addrs: plain, TLS: rootless}), nil, "RootCAs")
}

func TestCertificateUnfitForANodeDoesNotJoin(t *testing.T) {
	t.Parallel()
	a := newAuthority(t)
	n := (&testCluster{t: t}).add(secureOptions(t, a.node()))
	// Open cannot look at a certificate that comes from a callback, so the cluster must.
	hidden := a.client()
	cert := &hidden.Certificates[0]
	hidden.Certificates = nil
	hidden.GetCertificate = func(*tls.ClientHelloInfo) (*tls.Certificate, error) { return cert, nil }
	hidden.GetClientCertificate = func(*tls.CertificateRequestInfo) (*tls.Certificate, error) { return cert, nil }
	for config, cause := range map[*tls.Config]string{
		a.client(): "serverAuth",
		a.config("127.0.0.1", x509.ExtKeyUsageServerAuth): "clientAuth",
		a.config("127.0.0.2"):                             "not 127.0.0.1",
		hidden:                                            "only a node",
	} {
		wantError(t, tryOpen(t, secureOptions(t, config, n.Addr())), nil, cause)
	}
	awaitStores(t, n.Client, health, "n1/s1")
}

// The same greeting, which claims to be a node's, is sent with each kind of certificate.
func TestClientCertificateIsKeptOutOfNodeTraffic(t *testing.T) {
	t.Parallel()
	a, ctx := newAuthority(t), within(t, 10*time.Second)
	n := (&testCluster{t: t}).add(secureOptions(t, a.node()))
	for config, refused := range map[*tls.Config]bool{a.client(): true, a.node(): false} {
		network, err := transport.NewGRPC(config, false)
		check(t, err)
		router, err := route.Dial(ctx, network, []string{n.Addr()}, "")
		check(t, err)
		hello := wire.Hello{Oldest: wire.OldestProtocol, Newest: wire.NewestProtocol, Cluster: router.Directory().Hello().Cluster, From: 7}
		router.Close()

		conn, err := network.Connect(ctx, n.Addr())
		check(t, err)
		var greeting wire.Hello
		var reply wire.SnapshotReply
		exchange(t, conn, transport.RaftLane, &greeting, &hello)
		exchange(t, conn, transport.SnapshotLane, &reply, &hello, &wire.SnapshotHeader{To: rangedesc.Replica{StoreID: 9}})
		conn.Close()
		errs := map[string]error{"Raft": greeting.Error.Err(), "snapshot": reply.Error.Err()}

		caller := transport.NewCaller(network, cluster.NewDirectory(hello))
		for name, kind := range map[string]wire.Kind{"transaction": wire.KindTxn, "merge": wire.KindAwaitMerge} {
			errs[name] = errOf(caller.Call(ctx, transport.Target{Addr: n.Addr()}, &wire.Request{Kind: kind, Store: 9, Admin: &wire.Admin{}}))
		}
		caller.Close()
		for name, err := range errs {
			if errors.Is(err, rangekit.ErrRefused) != refused {
				t.Errorf("%s: got %v, want refused=%v", name, err, refused)
			}
		}
	}
}

func exchange(t *testing.T, conn transport.Conn, lane transport.Lane, answer wire.Message, send ...wire.Message) {
	t.Helper()
	stream, err := conn.Open(t.Context(), lane)
	check(t, err)
	defer stream.Close()
	for _, m := range send {
		_ = stream.Send(wire.Encode(m)) // A refusal may already have ended the stream.
	}
	check(t, wire.Receive(stream, answer))
}
