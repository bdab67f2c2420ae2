package route

import (
	"context"
	"maps"
	"slices"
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
// of them until ctx ends, or for RequestTimeout, unless they all refuse.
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
			r.Go(r.followMembers)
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

// introduce greets the seeds, and learns the cluster from one that answers.
func (r *Router) introduce(ctx context.Context) error {
	const stragglerWait = 250 * time.Millisecond // For the other seeds, once one has answered.
	greeting, cancel := context.WithCancel(ctx)
	defer cancel()
	seeds := anyoneAt(r.seeds)
	var mu sync.Mutex // Guards these two.
	reached, refusals := map[string][]transport.Target{}, 0
	err := gather(greeting, len(seeds), func(ctx context.Context, i int) (wire.Response, error) {
		hello, err := r.caller.Greet(ctx, seeds[i])
		mu.Lock()
		defer mu.Unlock()
		if errors.Is(err, base.ErrRefused) {
			refusals++
		}
		if err != nil {
			return wire.Response{}, err
		}
		if len(reached) == 0 {
			time.AfterFunc(stragglerWait, cancel)
		}
		reached[hello.Cluster] = append(reached[hello.Cluster], seeds[i])
		return wire.Response{}, nil
	}, func(wire.Response) bool { return false })
	switch {
	case refusals == len(seeds):
		return err
	case len(reached) == 0 && refusals > 0:
		return errs.Handled(err) // The rest may yet answer.
	case len(reached) == 0:
		return err
	}
	cluster, err := mostNamed(reached)
	if err != nil {
		return err
	}
	r.directory.Join(cluster)
	return r.fetchDirectory(ctx, reached[cluster][:1], func(*wire.Directory) bool { return true })
}

// mostNamed returns the cluster that more seeds are of than any other.
func mostNamed(seeds map[string][]transport.Target) (string, error) {
	clusters := slices.SortedFunc(maps.Keys(seeds), func(a, b string) int { return len(seeds[b]) - len(seeds[a]) })
	if len(clusters) > 1 && len(seeds[clusters[0]]) == len(seeds[clusters[1]]) {
		return "", errs.Errorf("%w: %s is of another cluster than %s, and there is no telling which is meant",
			base.ErrRefused, seeds[clusters[1]][0].Addr, seeds[clusters[0]][0].Addr)
	}
	return clusters[0], nil
}
