package main

import (
	"crypto"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	"github.com/cockroachdb/errors"
)

// certDir is a directory with an authority and the certificates that it has signed,
// each as NAME.crt and NAME.key.
//
// No key is ever replaced. A key is written before its certificate, and one that is
// found with none is used. So a run that is cut short is finished by the next, and a
// renewal is the change of one file, which a running node never sees half done.
type certDir string

func (d certDir) certFile(name string) string { return filepath.Join(string(d), name+".crt") }

func (d certDir) keyFile(name string) string { return filepath.Join(string(d), name+".key") }

// makeAuthority signs template with its own key. It fails with fs.ErrExist if there is an authority.
func (d certDir) makeAuthority(template *x509.Certificate) error {
	if err := os.MkdirAll(string(d), 0o700); err != nil {
		return err
	}
	key, err := d.keyForNew(authorityName)
	if err != nil {
		return err
	}
	return create(d.certFile(authorityName), public, authority{template, key}.sign(template, key.Public()))
}

// issue makes a key and a certificate. It fails with fs.ErrExist if name has a certificate.
func (d certDir) issue(name string, template *x509.Certificate) error {
	ca, err := d.authority()
	if err != nil {
		return err
	}
	key, err := d.keyForNew(name)
	if err != nil {
		return err
	}
	return create(d.certFile(name), public, ca.sign(template, key.Public()))
}

// renew replaces the certificate old with one that is made from template, for the same key.
func (d certDir) renew(name string, old, template *x509.Certificate) error {
	ca, err := d.authority()
	if err != nil {
		return err
	}
	if err := old.CheckSignatureFrom(ca.cert); err != nil {
		return errorf("%q was not signed by %q, so it is left as it is", d.certFile(name), d.certFile(authorityName))
	}
	return replace(d.certFile(name), public, ca.sign(template, old.PublicKey))
}

func (d certDir) certificate(name string) (*x509.Certificate, error) {
	return readPEM(d.certFile(name), x509.ParseCertificate)
}

func (d certDir) authority() (authority, error) {
	certFile := d.certFile(authorityName)
	if _, err := os.Stat(certFile); errors.Is(err, fs.ErrNotExist) {
		return authority{}, errorf(`%q has no authority: name the directory that has ca.crt and ca.key, or for a new cluster run "rangekit certs init DIR"`, d)
	}
	pair, err := tls.LoadX509KeyPair(certFile, d.keyFile(authorityName))
	switch {
	case err != nil:
		return authority{}, errorf("the authority in %q cannot sign: %w", d, textOnly(err.Error()))
	case !pair.Leaf.IsCA:
		return authority{}, errorf("%q is not the certificate of an authority", certFile)
	case time.Now().After(pair.Leaf.NotAfter):
		return authority{}, errorf(`the authority in %q expired on %s: make a new one in another directory with "rangekit certs init"`,
			d, pair.Leaf.NotAfter.Format(time.DateOnly))
	}
	return authority{pair.Leaf, pair.PrivateKey}, nil
}

// keyForNew returns the key for a certificate that does not exist yet, and makes it if there is none.
func (d certDir) keyForNew(name string) (crypto.Signer, error) {
	if _, err := os.Lstat(d.certFile(name)); err == nil {
		return nil, errorf("%q: %w", d.certFile(name), fs.ErrExist)
	}
	fresh, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return nil, err
	}
	err = create(d.keyFile(name), private, func(w io.Writer) error {
		der, err := x509.MarshalPKCS8PrivateKey(fresh)
		if err != nil {
			return err
		}
		return pem.Encode(w, &pem.Block{Type: "PRIVATE KEY", Bytes: der})
	})
	if !errors.Is(err, fs.ErrExist) {
		return fresh, err
	}
	return readPEM(d.keyFile(name), func(der []byte) (crypto.Signer, error) {
		key, _ := x509.ParsePKCS8PrivateKey(der) // Its error speaks of Go's functions.
		signer, ok := key.(crypto.Signer)
		if !ok {
			return nil, errors.New("it is not a signing key in PKCS #8")
		}
		return signer, nil
	})
}

// readPEM parses the first block of a file.
func readPEM[T any](file string, parse func(der []byte) (T, error)) (parsed T, err error) {
	data, err := os.ReadFile(file)
	if err != nil {
		return parsed, err
	}
	block, _ := pem.Decode(data)
	if block == nil {
		return parsed, errorf("%q is not a PEM file", file)
	}
	parsed, err = parse(block.Bytes)
	if err != nil {
		return parsed, errorf("%q: %w", file, err)
	}
	return parsed, nil
}

// authority signs certificates.
type authority struct {
	cert *x509.Certificate
	key  crypto.PrivateKey
}

// sign returns the writer of a certificate. It first cuts the template's life to the authority's own.
func (a authority) sign(template *x509.Certificate, key crypto.PublicKey) func(io.Writer) error {
	if template.NotAfter.After(a.cert.NotAfter) {
		template.NotAfter = a.cert.NotAfter
	}
	return func(w io.Writer) error {
		der, err := x509.CreateCertificate(rand.Reader, template, a.cert, key, a.key)
		if err != nil {
			return err
		}
		return pem.Encode(w, &pem.Block{Type: "CERTIFICATE", Bytes: der})
	}
}
