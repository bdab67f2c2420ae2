package route

import (
	"context"
	"sync/atomic"
	"time"
)

// deadlines lets requests whose contexts can never end share one timer. A timer
// of its own would be a tenth of what a small request costs.
type deadlines struct{ current atomic.Pointer[shared] }

type shared struct {
	context.Context
	made time.Time
	stop context.CancelFunc // Never called: its users may have their whole time.
}

// next returns a context that ends within RequestTimeout, and not much sooner.
func (d *deadlines) next() context.Context {
	const shareFor = 10 * time.Millisecond
	s := d.current.Load()
	if s == nil || time.Since(s.made) > shareFor {
		s = &shared{made: time.Now()}
		s.Context, s.stop = context.WithTimeout(context.Background(), RequestTimeout)
		d.current.Store(s)
	}
	return s.Context
}
