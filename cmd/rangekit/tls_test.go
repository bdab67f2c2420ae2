package main

import (
	"crypto/ed25519"
	"crypto/rand"
	"crypto/x509"
	"encoding/pem"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"testing"
	"time"
)

// tlsFlags makes a certificate for loopback that is its own authority.
func tlsFlags(t *testing.T) (flags, certFile, keyFile string) {
	public, private, err := ed25519.GenerateKey(nil)
	must(t, err)
	template := &x509.Certificate{
		IsCA: true, BasicConstraintsValid: true, NotAfter: time.Now().Add(time.Hour), IPAddresses: []net.IP{net.IPv4(127, 0, 0, 1)},
	}
	cert, err := x509.CreateCertificate(rand.Reader, template, template, public, private)
	must(t, err)
	key, err := x509.MarshalPKCS8PrivateKey(private)
	must(t, err)
	write := func(kind string, der []byte) string {
		file := filepath.Join(t.TempDir(), "pem")
		must(t, os.WriteFile(file, pem.EncodeToMemory(&pem.Block{Type: kind, Bytes: der}), 0o600))
		return file
	}
	certFile, keyFile = write("CERTIFICATE", cert), write("PRIVATE KEY", key)
	return fmt.Sprintf(" --ca %s --cert %[1]s --key %s", certFile, keyFile), certFile, keyFile
}

func TestTLS(t *testing.T) {
	ours, ca, key := tlsFlags(t)
	theirs, _, _ := tlsFlags(t)
	sh, _ := newShell(t).cluster(2, "--manual"+ours)
	sh.ok("put pear green" + ours)
	sh.ok("relocate pear --voters 2" + ours)
	sh.ok("get pear"+ours, "^green$")

	const get = "get pear"
	sh.fails(get, "connecting to", "give --ca, --cert and --key")
	sh.fails(get+theirs, "connecting to", "certificate")
	sh.fails(get+theirs+" --ca "+ca, "connecting to")
	sh.fails(get+" --ca "+ca, "needs all of")
	sh.fails(get+ours+" --insecure", "leave it out")
	sh.fails(get+ours+" --ca "+key, "holds no PEM certificate")
}

func TestNodePresentsRenewedFilesWithNoRestart(t *testing.T) {
	old, certFile, keyFile := tlsFlags(t)
	renewed, renewedCert, renewedKey := tlsFlags(t)
	concatenate := func(to string, from ...string) {
		var all []byte
		for _, file := range from {
			data, err := os.ReadFile(file)
			must(t, err)
			all = append(all, data...)
		}
		must(t, os.WriteFile(to, all, 0o600))
	}
	both := filepath.Join(t.TempDir(), "pem")
	concatenate(both, certFile, renewedCert)
	sh, _ := newShell(t).cluster(1, old+" --ca "+both)
	sh.fails("put pear green"+renewed, "certificate") // This client trusts only the renewed one.

	concatenate(certFile, renewedCert)
	sh.ok("put pear green" + renewed + " --ca " + both) // The files do not match, so the old pair stands.
	concatenate(keyFile, renewedKey)
	sh.ok("get pear"+renewed, "^green$")
}
