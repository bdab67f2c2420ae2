package rangetest_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/rangekit/rangekit"
	"github.com/rangekit/rangekit/kv"
	"github.com/rangekit/rangekit/rangedesc"
	"github.com/rangekit/rangekit/rangetest"
)

// keyLister is kv's machine, and answers an empty query with the keys in reach.
type keyLister struct{ kv.Machine }

func (m keyLister) Query(r rangekit.Reader, query []byte) (out []byte, err error) {
	if len(query) > 0 {
		return m.Machine.Query(r, query)
	}
	err = r.Scan(r.Span(), func(key, _ []byte) bool { out = fmt.Appendf(out, "%s ", key); return true })
	return out, err
}

// pagers each list the first keys of a span, and let time pass between pages.
var pagers = map[string]func(context.Context, *rangekit.Client, rangedesc.Span, int) ([]string, error){
	"ReadPage": func(ctx context.Context, client *rangekit.Client, span rangedesc.Span, limit int) (found []string, err error) {
		for rest := &span; rest != nil && err == nil; time.Sleep(time.Millisecond) {
			var out []byte
			out, rest, err = client.ReadPage(ctx, rangekit.Request{Span: *rest})
			found = append(found, strings.Fields(string(out))...)
		}
		return found[:min(len(found), limit)], err
	},
	"Scan": func(ctx context.Context, client *rangekit.Client, span rangedesc.Span, limit int) (found []string, _ error) {
		for pair, err := range kv.New(client).Scan(ctx, span, limit) {
			if err != nil || !bytes.Equal(pair.Key, pair.Value) {
				return nil, errors.Join(err, fmt.Errorf("got the pair %q", pair))
			}
			found = append(found, string(pair.Key))
			time.Sleep(200 * time.Microsecond)
		}
		return found, nil
	},
}

func TestPagesStayCorrectWhileRangesSplitMergeAndMove(t *testing.T) {
	t.Parallel()
	rangetest.Run(t, rangetest.Options{Machine: keyLister{}, Manual: true, Nodes: 4}, func(t *testing.T, c *rangetest.Cluster) {
		g := &guest{Cluster: c, t: t, client: c.Client()}
		var all []string
		for i := range 40 {
			all = append(all, fmt.Sprintf("k%02d", i))
			g.must(kv.New(g.client).Put(t.Context(), []byte(all[i]), []byte(all[i])))
		}
		var changes, overlapped atomic.Int64
		var readers sync.WaitGroup
		ctx, stop := context.WithCancel(t.Context())
		defer readers.Wait()
		defer stop()
		for name, list := range pagers {
			for i, client := range []*rangekit.Client{g.client, c.Node(2).Client} {
				readers.Go(func() {
					for random := rand.New(rand.NewPCG(uint64(len(name)), uint64(i))); ctx.Err() == nil; {
						from, to, limit, before := random.IntN(10), 30+random.IntN(10), 15+random.IntN(40), changes.Load()
						got, err := list(t.Context(), client, g.span(all[from], all[to]), limit)
						if want := all[from:min(to, from+limit)]; err != nil || !slices.Equal(got, want) {
							t.Errorf("%s gave %v, %v, want %v", name, got, err, want)
							return
						}
						overlapped.Add(min(changes.Load()-before, 1))
					}
				})
			}
		}
		for random := rand.New(rand.NewPCG(1, 1)); changes.Load() < 150; changes.Add(1) {
			switch ranges, n := g.ranges(), random.IntN(8); {
			case n == 0:
				g.must(g.relocate(pick(random, all), 4, 3, rangedesc.StoreID(1+random.IntN(2))))
			case len(ranges) > n:
				g.must(g.client.Merge(t.Context(), pick(random, ranges[:len(ranges)-1]).Desc.Span.Start))
			default:
				g.split(pick(random, all))
			}
		}
		if overlapped.Load() < 20 {
			t.Errorf("only %d scans overlapped a change", overlapped.Load())
		}
	})
}
