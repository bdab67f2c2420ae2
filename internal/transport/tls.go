package transport

import (
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"slices"

	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/peer"
)

// mutual returns a copy of config that verifies the far end in both directions.
func mutual(config *tls.Config) (*tls.Config, error) {
	c := config.Clone()
	c.RootCAs, c.ClientCAs = cmp.Or(c.RootCAs, c.ClientCAs), cmp.Or(c.ClientCAs, c.RootCAs)
	if c.RootCAs == nil {
		// The system's roots would admit anyone with a public certificate.
		return nil, errors.New("the TLS config needs the cluster's certificate authority in RootCAs")
	}
	if len(c.Certificates) == 0 && c.GetClientCertificate == nil {
		return nil, errors.New("the TLS config has no certificate, and TLS here is mutual")
	}
	c.ClientAuth, c.MinVersion = tls.RequireAndVerifyClientCert, max(c.MinVersion, tls.VersionTLS12)
	return c, nil
}

// isNode reports whether the far end's certificate is one that a node could
// serve with. A client's is good only for dialling.
func isNode(ctx context.Context) bool {
	p, ok := peer.FromContext(ctx)
	if !ok {
		return false
	}
	info, ok := p.AuthInfo.(credentials.TLSInfo)
	if !ok || len(info.State.VerifiedChains) == 0 {
		return false
	}
	leaf := info.State.VerifiedChains[0][0]
	serves := len(leaf.ExtKeyUsage) == 0 ||
		slices.Contains(leaf.ExtKeyUsage, x509.ExtKeyUsageServerAuth) || slices.Contains(leaf.ExtKeyUsage, x509.ExtKeyUsageAny)
	return serves && len(leaf.DNSNames)+len(leaf.IPAddresses) > 0
}
