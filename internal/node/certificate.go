package node

import (
	"context"
	"crypto/tls"
	"log/slog"
	"sync/atomic"
	"time"

	"github.com/rangekit/rangekit/internal/base"
	"github.com/rangekit/rangekit/internal/net/transport"
	"github.com/rangekit/rangekit/internal/wire"
)

const (
	// lookEvery is how often a node asks its TLS config for its certificate, which may
	// have been renewed.
	lookEvery = 2 * time.Second
	warnEvery = time.Hour
)

// certificate follows the expiry of the node's own. It is for any goroutine.
//
// A certificate is checked only at a handshake. So a node whose certificate has expired goes
// on answering the peers that it has, and can be reached by no others. It reports its stores
// as failed, which has them pass their leaderships on and take no new replica.
type certificate struct {
	config  *tls.Config  // Nil without TLS.
	expires atomic.Int64 // In Unix seconds, or zero if that is not known.
}

func (c *certificate) look() (expiry time.Time) {
	if c.config != nil {
		expiry = transport.Expiry(c.config)
	}
	if !expiry.IsZero() {
		c.expires.Store(expiry.Unix())
	}
	return expiry
}

// follow runs until ctx ends.
func (c *certificate) follow(ctx context.Context, log *slog.Logger) {
	var warned time.Time
	for c.config != nil && ctx.Err() == nil {
		if expiry := c.look(); base.ExpiresSoon(expiry) && time.Since(warned) >= warnEvery {
			log.Warn("the node's certificate needs renewing", "expires", expiry)
			warned = time.Now()
		}
		select {
		case <-time.After(lookEvery):
		case <-ctx.Done():
		}
	}
}

// describe adds the certificate to the node's report.
func (c *certificate) describe(info *wire.NodeInfo) {
	info.CertificateExpires = c.expires.Load()
	expiry := time.Unix(info.CertificateExpires, 0).UTC()
	if info.CertificateExpires == 0 || time.Now().Before(expiry) {
		return
	}
	for i := range info.Stores {
		if info.Stores[i].Failure == "" {
			info.Stores[i].Failure = "its node's certificate expired at " + expiry.Format(time.RFC3339)
		}
	}
}
