package main

import (
	"crypto/tls"
	"crypto/x509"
	"os"
	"sync/atomic"

	"github.com/cockroachdb/errors"
	"github.com/spf13/cobra"
)

// security is the TLS flags.
type security struct {
	ca, cert, key string
	insecure      bool
}

func (s *security) addFlags(cmd *cobra.Command) {
	f := cmd.Flags()
	f.StringVar(&s.ca, "ca", "", "PEM `FILE` with the cluster's certificate authority")
	f.StringVar(&s.cert, "cert", "", "PEM `FILE` with the certificate to present")
	f.StringVar(&s.key, "key", "", "PEM `FILE` with that certificate's private key")
	f.BoolVar(&s.insecure, "insecure", false, "allow plain text off loopback")
}

// config returns nil for plain text.
func (s security) config() (*tls.Config, error) {
	switch {
	case s.ca+s.cert+s.key == "":
		return nil, nil
	case s.ca == "" || s.cert == "" || s.key == "":
		return nil, errors.New("TLS is mutual, so it needs all of --ca, --cert and --key")
	case s.insecure:
		return nil, errors.New("--insecure is for doing without TLS: leave it out, or else --ca, --cert and --key")
	}
	authority, err := os.ReadFile(s.ca)
	if err != nil {
		return nil, errors.Wrap(err, "--ca")
	}
	roots := x509.NewCertPool()
	if !roots.AppendCertsFromPEM(authority) {
		return nil, errorf("--ca: %q holds no PEM certificate", s.ca)
	}
	pair, err := tls.LoadX509KeyPair(s.cert, s.key)
	if err != nil {
		return nil, errors.Wrap(err, "--cert and --key")
	}
	var latest atomic.Pointer[tls.Certificate]
	latest.Store(&pair)
	// The files are read for each handshake, so that they can be renewed. While only one
	// of them has been replaced they do not load, and the last pair stands.
	reload := func(*tls.ClientHelloInfo) (*tls.Certificate, error) {
		if pair, err := tls.LoadX509KeyPair(s.cert, s.key); err == nil {
			latest.Store(&pair)
		}
		return latest.Load(), nil
	}
	return &tls.Config{RootCAs: roots, GetCertificate: reload, MinVersion: tls.VersionTLS12}, nil
}
