package transport

import (
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"net"
	"slices"
	"time"

	"github.com/cockroachdb/errors"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/peer"

	"github.com/rangekit/rangekit/internal/errs"
)

// mutual returns a copy of config that verifies the far end in both directions.
func mutual(config *tls.Config) (*tls.Config, error) {
	c := config.Clone()
	c.RootCAs, c.ClientCAs = cmp.Or(c.RootCAs, c.ClientCAs), cmp.Or(c.ClientCAs, c.RootCAs)
	if c.RootCAs == nil {
		// The system's roots would admit anyone with a public certificate.
		return nil, errors.New("the TLS config needs the cluster's certificate authority in RootCAs")
	}
	if len(c.Certificates) == 0 && c.GetClientCertificate == nil && c.GetCertificate != nil {
		// A node that renews the certificate that it serves with dials with it too.
		c.GetClientCertificate = func(*tls.CertificateRequestInfo) (*tls.Certificate, error) {
			return c.GetCertificate(anyClient(c))
		}
	}
	if len(c.Certificates) == 0 && c.GetClientCertificate == nil {
		return nil, errors.New("the TLS config has no certificate, and TLS here is mutual")
	}
	demandCertificates(c)
	if choose := c.GetConfigForClient; choose != nil {
		// What it chooses replaces c whole, and would admit anyone by default.
		c.GetConfigForClient = func(hello *tls.ClientHelloInfo) (*tls.Config, error) {
			chosen, err := choose(hello)
			chosen = chosen.Clone()
			if chosen != nil {
				chosen.ClientCAs = cmp.Or(chosen.ClientCAs, chosen.RootCAs, c.ClientCAs)
				demandCertificates(chosen)
			}
			return chosen, err
		}
	}
	return c, nil
}

func demandCertificates(c *tls.Config) {
	c.ClientAuth = tls.RequireAndVerifyClientCert
	c.MinVersion = max(c.MinVersion, tls.VersionTLS12)
}

// anyClient stands for a peer, where a callback is asked for a certificate with no handshake.
func anyClient(config *tls.Config) *tls.ClientHelloInfo {
	return &tls.ClientHelloInfo{ServerName: config.ServerName, SupportedVersions: []uint16{tls.VersionTLS13}}
}

// served returns the certificates that config would serve with now. It leaves out those of
// a callback that gives none without a real handshake.
func served(config *tls.Config) (certs []tls.Certificate) {
	defer func() { _ = recover() }() // The callback may expect a connection.
	if config.GetConfigForClient != nil {
		chosen, _ := config.GetConfigForClient(anyClient(config))
		config = cmp.Or(chosen, config)
	}
	if len(config.Certificates) > 0 || config.GetCertificate == nil {
		return config.Certificates
	}
	if cert, err := config.GetCertificate(anyClient(config)); cert != nil && err == nil {
		certs = append(certs, *cert)
	}
	return certs
}

// Expiry returns when the last of the certificates that config would serve with now expires,
// or zero if that cannot be told. It may call config's callbacks.
func Expiry(config *tls.Config) (expiry time.Time) {
	for _, cert := range served(config) {
		if len(cert.Certificate) == 0 {
			continue
		}
		if leaf, err := x509.ParseCertificate(cert.Certificate[0]); err == nil && leaf.NotAfter.After(expiry) {
			expiry = leaf.NotAfter
		}
	}
	return expiry
}

// CheckNodeTLS checks that peers could accept a node with config at addr, so
// that it does not join and then prove unreachable. It passes a nil config, and
// callbacks that may choose by who is dialling.
func CheckNodeTLS(config *tls.Config, addr string) error {
	if config == nil || config.GetConfigForClient != nil {
		return nil
	}
	certs := served(config)
	if config.GetCertificate != nil && (len(certs) == 0 || len(config.Certificates) > 0 || config.GetClientCertificate != nil) {
		return nil
	}
	err := errors.New("the TLS config has no certificate to serve with")
	for _, cert := range certs {
		err = checkNodeCertificate(config, cert, addr)
		if err == nil {
			break
		}
	}
	return err
}

func checkNodeCertificate(config *tls.Config, cert tls.Certificate, addr string) error {
	if len(cert.Certificate) == 0 {
		return errors.New("the TLS config has an empty certificate")
	}
	leaf, err := x509.ParseCertificate(cert.Certificate[0])
	dialsWithIt := len(config.Certificates) <= 1 && config.GetClientCertificate == nil
	switch {
	case err != nil:
	case !serves(leaf):
		err = errors.New("it needs the serverAuth usage, and a DNS name or an IP address")
	case dialsWithIt && !hasUsage(leaf, x509.ExtKeyUsageClientAuth):
		err = errors.New("it needs the clientAuth usage, since nodes dial each other")
	case !config.InsecureSkipVerify:
		host, _, _ := net.SplitHostPort(addr)
		err = leaf.VerifyHostname(cmp.Or(config.ServerName, host))
	}
	if err != nil {
		return errs.Wrapf(err, "the TLS certificate is not fit for a node at %s", addr)
	}
	return nil
}

func hasUsage(leaf *x509.Certificate, usage x509.ExtKeyUsage) bool {
	return len(leaf.ExtKeyUsage) == 0 || slices.Contains(leaf.ExtKeyUsage, usage) || slices.Contains(leaf.ExtKeyUsage, x509.ExtKeyUsageAny)
}

func serves(leaf *x509.Certificate) bool {
	return hasUsage(leaf, x509.ExtKeyUsageServerAuth) && len(leaf.DNSNames)+len(leaf.IPAddresses) > 0
}

// speaksTLS reports whether the server at addr shows a certificate. Such a server
// hangs up on plain text without a word, so this is the only way to learn why.
// No authority is trusted here, so the handshake goes no further.
func speaksTLS(ctx context.Context, addr string) bool {
	dialer := tls.Dialer{Config: &tls.Config{RootCAs: x509.NewCertPool(), MinVersion: tls.VersionTLS12, NextProtos: []string{"h2"}}}
	_, err := dialer.DialContext(ctx, "tcp", addr)
	_, shown := errs.As[*tls.CertificateVerificationError](err)
	return shown
}

// isNode reports whether the far end's certificate is one that a node could
// serve with. A client's is good only for dialling.
func isNode(ctx context.Context) bool {
	p, ok := peer.FromContext(ctx)
	if !ok {
		return false
	}
	info, ok := p.AuthInfo.(credentials.TLSInfo)
	return ok && len(info.State.VerifiedChains) > 0 && serves(info.State.VerifiedChains[0][0])
}
