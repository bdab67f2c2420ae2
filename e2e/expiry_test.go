package e2e_test

import (
	"crypto/tls"
	"crypto/x509"
	"sync/atomic"
	"testing"
	"time"

	"github.com/rangekit/rangekit"
	"github.com/rangekit/rangekit/rangedesc"
)

// renewable returns the config of a node at localhost, and a way to give it a new certificate.
func (a *authority) renewable() (config *tls.Config, renew func(expiry time.Time)) {
	var current atomic.Pointer[tls.Certificate]
	renew = func(expiry time.Time) {
		current.Store(new(a.sign(&x509.Certificate{DNSNames: []string{"localhost"}, NotAfter: expiry})))
	}
	config = a.client()
	config.Certificates = nil
	config.GetCertificate = func(*tls.ClientHelloInfo) (*tls.Certificate, error) { return current.Load(), nil }
	return config, renew
}

func certificateHealth(s rangekit.StoreInfo) string {
	switch {
	case !s.Live:
		return "down"
	case s.CertificateExpiresSoon():
		return "expiring"
	default:
		return "ok"
	}
}

func TestExpiredCertificateCostsOnlyItsNodeAndRenewsInPlace(t *testing.T) {
	t.Parallel()
	a, c := newAuthority(t), &testCluster{t: t}
	var renewals []func(time.Time)
	var addrs []string
	for range 3 {
		config, renew := a.renewable()
		renew(time.Now().AddDate(1, 0, 0))
		o := secureOptions(t, config)
		o.Advertise = "localhost:0"
		renewals = append(renewals, renew)
		addrs = append(addrs, c.add(o).Addr())
	}
	place(t, c.nodes[0].Client, "a", 1, 2, 3)
	renewals[0](time.Now().AddDate(0, 0, 3))
	awaitStores(t, c.nodes[1].Client, certificateHealth, "expiring ok ok")

	renewals[0](time.Now().Add(-time.Minute))
	awaitStores(t, c.nodes[1].Client, certificateHealth, "down ok ok")
	client := dial(t, rangekit.DialOptions{Addrs: addrs, TLS: a.client()})
	put(t, client, "a", "1")
	wantError(t, tryDial(t, rangekit.DialOptions{Addrs: addrs[:1], TLS: a.client()}), rangekit.ErrRefused, "expired")
	for ctx := within(t, 10*time.Second); rangeAt(t, client, "a").Leader == 1; {
		check(t, ctx.Err())
	}
	c.stop(2)
	c.restart(2, 0)
	put(t, c.nodes[2].Client, "a", "2")

	renewals[0](time.Now().AddDate(1, 0, 0))
	awaitStores(t, client, certificateHealth, "ok ok ok")
	check(t, client.WaitReplicated(within(t, 10*time.Second)))
	check(t, client.TransferLeader(t.Context(), nil, rangedesc.StoreID(1)))
}
