package main

import (
	"crypto/x509"
	"crypto/x509/pkix"
	"net"
	"net/netip"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/cockroachdb/errors"
)

// authorityName is the name of the authority's files.
const authorityName = "ca"

var (
	certificateName = regexp.MustCompile(`^[\pL\pN][\pL\pN._@-]{0,63}$`)
	// The last label has a letter, so that a port or a mistyped address is not taken for a name.
	dnsName = regexp.MustCompile(`^(\*\.)?([a-z0-9_-]{1,63}\.)*[a-z0-9_-]*[a-z][a-z0-9_-]*$`)
)

// parseCertificateName accepts a name, or that of its certificate's file.
func parseCertificateName(text string) (string, error) {
	name := strings.TrimSuffix(strings.TrimSpace(text), ".crt")
	switch {
	case strings.EqualFold(name, authorityName):
		return "", errorf("%q is the authority, which is never replaced: name a node or a client", text)
	case !certificateName.MatchString(name):
		return "", errorf("%q is not a NAME: write up to 64 letters, digits, dots and dashes, as in node1", text)
	}
	return name, nil
}

func authorityTemplate() *x509.Certificate {
	return &x509.Certificate{
		Subject: pkix.Name{CommonName: "rangekit-ca"}, KeyUsage: x509.KeyUsageCertSign,
		BasicConstraintsValid: true, IsCA: true, MaxPathLenZero: true,
	}
}

// leafTemplate describes a node that is reached at hosts, or with none, a client. A
// cluster takes a certificate for a node's only if it may serve.
func leafTemplate(name string, hosts []string) (*x509.Certificate, error) {
	template := &x509.Certificate{
		Subject: pkix.Name{CommonName: name}, KeyUsage: x509.KeyUsageDigitalSignature,
		BasicConstraintsValid: true, ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth},
	}
	if len(hosts) == 0 {
		return template, nil
	}
	template.ExtKeyUsage = append(template.ExtKeyUsage, x509.ExtKeyUsageServerAuth)
	return template, setHosts(template, hosts)
}

// renewalTemplate describes a certificate that may do what old may. Any hosts replace those of a node.
func renewalTemplate(old *x509.Certificate, hosts []string) (*x509.Certificate, error) {
	template := &x509.Certificate{
		RawSubject: old.RawSubject, KeyUsage: old.KeyUsage, BasicConstraintsValid: true, ExtKeyUsage: old.ExtKeyUsage,
		DNSNames: old.DNSNames, IPAddresses: old.IPAddresses,
	}
	switch {
	case len(hosts) == 0:
		return template, nil
	case len(hostsOf(old)) == 0:
		return nil, errors.New("it is a client's, so it takes no HOST")
	}
	return template, setHosts(template, hosts)
}

// setHosts replaces a template's hosts with those in lists. A host may have a port, which is dropped.
func setHosts(template *x509.Certificate, lists []string) error {
	template.DNSNames, template.IPAddresses = nil, nil
	hosts := fields(strings.Join(lists, ","))
	if len(hosts) == 0 {
		return errors.New("HOST is empty: give the name or address at which the node is reached")
	}
	for _, given := range hosts {
		host, _, err := net.SplitHostPort(given)
		if err != nil {
			host = strings.Trim(given, "[]")
		}
		host = strings.TrimSuffix(strings.ToLower(host), ".")
		ip, err := netip.ParseAddr(host)
		switch {
		case err == nil && ip.IsUnspecified():
			return errorf("nobody reaches a node at %q: give the host of its --advertise", given)
		case err == nil:
			template.IPAddresses = append(template.IPAddresses, ip.AsSlice())
		case dnsName.MatchString(host) && !strings.Contains(given, "/"):
			template.DNSNames = append(template.DNSNames, host)
		default:
			return errorf("%q is not a HOST: write a name in ASCII or an address, as node1.example or 10.0.0.1", given)
		}
	}
	return nil
}

// hostsOf lists a certificate's names and then its addresses.
func hostsOf(cert *x509.Certificate) []string {
	return slices.Concat(cert.DNSNames, each(cert.IPAddresses, net.IP.String))
}

// setLifetime makes a template valid for days from now. It begins an hour early, for clocks that are behind.
func setLifetime(template *x509.Certificate, now time.Time, days int) error {
	const mostDays = 36500
	if days < 1 || days > mostDays {
		return errorf("--days is %d, and must be from 1 to %d", days, mostDays)
	}
	template.NotBefore = now.Add(-time.Hour)
	template.NotAfter = now.AddDate(0, 0, days)
	return nil
}
