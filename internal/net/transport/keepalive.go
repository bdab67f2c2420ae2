package transport

import (
	"context"
	"sync/atomic"
	"time"

	"github.com/cockroachdb/errors"

	"github.com/rangekit/rangekit/internal/base"
)

const (
	// A connection that is in use is pinged each pingEvery that it is silent, and given up
	// if nothing comes within pingWait.
	pingEvery = 500 * time.Millisecond
	pingWait  = 2500 * time.Millisecond
	// One that has been idle for doubtAfter is not trusted until it has answered a ping.
	doubtAfter = 2 * time.Second
)

var errSilent = errors.New("it has stopped answering")

// keepAlive finds out that a connection has died in silence, as one does when its far end
// loses power or a firewall forgets it. It sends nothing while the connection is idle.
type keepAlive struct {
	// inUse reports whether anything depends on the connection. Whoever makes it true
	// rings used.
	inUse func() bool
	used  base.Bell
	heard atomic.Bool // Its user has received a frame since run last looked.
	// doubt is nil while the connection is trusted, and otherwise is closed when it is again.
	doubt atomic.Pointer[chan struct{}]
}

func newKeepAlive(inUse func() bool) *keepAlive {
	return &keepAlive{inUse: inUse, used: base.NewBell()}
}

// run returns errSilent when conn has died, and nil when ctx ends.
func (k *keepAlive) run(ctx context.Context, conn Conn) error {
	for ctx.Err() == nil {
		if !k.inUse() && !k.awaitUse(ctx, time.After(doubtAfter)) {
			trusted := make(chan struct{})
			k.doubt.Store(&trusted)
			k.awaitUse(ctx, nil)
			if err := ping(ctx, conn); err != nil {
				return err
			}
			k.doubt.Store(nil)
			close(trusted)
		}
		k.heard.Store(false)
		select {
		case <-time.After(pingEvery):
		case <-ctx.Done():
		}
		if k.heard.Load() {
			continue
		}
		if err := ping(ctx, conn); err != nil {
			return err
		}
	}
	return nil
}

// awaitUse reports whether used rang before the timeout.
func (k *keepAlive) awaitUse(ctx context.Context, timeout <-chan time.Time) bool {
	select {
	case <-k.used:
	case <-ctx.Done():
	case <-timeout:
		return false
	}
	return true
}

func ping(parent context.Context, conn Conn) error {
	ctx, cancel := context.WithTimeout(parent, pingWait)
	defer cancel()
	if conn.Ping(ctx) != nil && parent.Err() == nil {
		return errSilent
	}
	return nil
}

// trusted returns nil if the connection is trusted. Otherwise it has it pinged, and
// returns a channel that is closed when it answers.
func (k *keepAlive) trusted() <-chan struct{} {
	doubt := k.doubt.Load()
	if doubt == nil {
		return nil
	}
	k.used.Ring()
	return *doubt
}
