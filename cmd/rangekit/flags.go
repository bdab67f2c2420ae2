package main

import (
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"math"
	"os"
	"strconv"
	"strings"
	"time"
	"unicode"

	"github.com/cockroachdb/errors"
	"github.com/dustin/go-humanize"
	"github.com/spf13/cobra"

	"github.com/rangekit/rangekit/rangedesc"
)

// size is a count of bytes, in a flag or in JSON.
type size int64

func (s size) String() string {
	if s == 0 {
		return "0" // Help then shows no default.
	}
	return humanize.IBytes(uint64(s))
}

func (*size) Type() string { return "SIZE" }

func (s *size) Set(text string) error {
	n, err := humanize.ParseBytes(strings.TrimSpace(text))
	if err != nil || n > math.MaxInt64 || strings.Contains(text, ",") { // It would read 1,5GiB as 15.
		return errorf("%q is not a size: write it as 64MiB, 1.5GB or 4096", text)
	}
	*s = size(n)
	return nil
}

func (s *size) UnmarshalJSON(data []byte) error {
	if string(data) == "null" {
		return nil
	}
	return s.Set(strings.Trim(string(data), `"`))
}

// duration is a time that is not negative, in a flag or in JSON.
type duration time.Duration

func (d duration) String() string {
	if d == 0 {
		return "0"
	}
	return time.Duration(d).String()
}

func (*duration) Type() string { return "TIME" }

func (d *duration) Set(text string) error {
	t, err := time.ParseDuration(strings.ToLower(strings.Join(strings.Fields(text), "")))
	if err != nil || t < 0 {
		return errorf("%q is not a time: write it as 30s, 5m or 1h30m", text)
	}
	*d = duration(t)
	return nil
}

func (d duration) MarshalJSON() ([]byte, error) { return json.Marshal(d.String()) }

func (d *duration) UnmarshalText(text []byte) error { return d.Set(string(text)) }

// storeList is a flag that lists stores, and may be repeated.
type storeList []rangedesc.StoreID

func (l storeList) String() string { return list(l) }

func (*storeList) Type() string { return "STORES" }

func (l *storeList) Set(text string) error {
	for _, name := range fields(text) {
		id, err := rangedesc.ParseStoreID(name)
		if err != nil {
			return err
		}
		*l = append(*l, id)
	}
	return nil
}

// fields splits a list at commas and spaces.
func fields(text string) []string {
	return strings.FieldsFunc(text, func(r rune) bool { return r == ',' || unicode.IsSpace(r) })
}

// hostPort puts a bare port, or ":port", on loopback. Any other host is spelt out.
func hostPort(addr string) string {
	addr = strings.TrimSpace(addr)
	port := strings.TrimPrefix(addr, ":")
	if _, err := strconv.ParseUint(port, 10, 64); err == nil || port != addr {
		return "127.0.0.1:" + port
	}
	return addr
}

func hostPorts(lists []string) []string { return each(fields(strings.Join(lists, ",")), hostPort) }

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
	return &tls.Config{RootCAs: roots, Certificates: []tls.Certificate{pair}, MinVersion: tls.VersionTLS12}, nil
}
