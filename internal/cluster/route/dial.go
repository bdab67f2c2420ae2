package route

import (
	"context"
	"sync"
	"time"

	"github.com/cockroachdb/errors"

	"github.com/rangekit/rangekit/internal/base"
	"github.com/rangekit/rangekit/internal/cluster"
	"github.com/rangekit/rangekit/internal/errs"
	"github.com/rangekit/rangekit/internal/net/transport"
	"github.com/rangekit/rangekit/internal/wire"
)

// Dial returns a client of the cluster that the seeds are in. It waits for one
// of them until ctx ends, or for RequestTimeout, but not for one that refuses.
// A node that is joining gives the name of its machine.
func Dial(ctx context.Context, net transport.Network, seeds []string, machine string) (*Router, error) {
	ctx, cancel := bound(ctx)
	defer cancel()
	directory := cluster.NewDirectory(wire.Hello{Machine: machine})
	r := New(net, directory, directory, seeds, nil)
	last := errNoTry
	for range callBackoff().Attempts(ctx) {
		last = r.introduce(ctx)
		if last == nil {
			return r, nil
		}
		if !mayRetry(greetSeeds, nil, last) {
			r.Close()
			return nil, last
		}
	}
	r.Close()
	return nil, giveUp(ctx.Err(), last, nil)
}

// introduce greets the seeds, which must agree on the cluster, and learns it.
func (r *Router) introduce(ctx context.Context) error {
	const stragglerWait = 250 * time.Millisecond // For the other seeds, once one has answered.
	greeting, cancel := context.WithCancel(ctx)
	defer cancel()
	var mu sync.Mutex // Guards reached.
	var reached []transport.Target
	err := gather(greeting, len(r.seeds), func(ctx context.Context, i int) (wire.Response, error) {
		hello, err := r.caller.Greet(ctx, transport.Target{Addr: r.seeds[i]})
		if err != nil {
			return wire.Response{}, err
		}
		r.directory.Join(hello.Cluster)
		if r.directory.Hello().Cluster != hello.Cluster {
			return wire.Response{}, errs.Errorf("%w: %s is of another cluster than the other addresses", base.ErrRefused, r.seeds[i])
		}
		mu.Lock()
		defer mu.Unlock()
		reached = append(reached, transport.Target{Addr: r.seeds[i]})
		if len(reached) == 1 {
			time.AfterFunc(stragglerWait, cancel)
		}
		return wire.Response{}, nil
	}, func(wire.Response) bool { return false })
	if len(reached) == 0 || errors.Is(err, base.ErrRefused) {
		return err
	}
	return r.fetchDirectory(ctx, reached[:1], func(*wire.Directory) bool { return true })
}
