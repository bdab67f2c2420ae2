package route

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"
	"time"

	"github.com/rangekit/rangekit/internal/base"
	"github.com/rangekit/rangekit/internal/cluster"
	"github.com/rangekit/rangekit/internal/wire"
)

// script is a node that answers each try with the next error, and repeats the last.
type script struct {
	errs  []error
	tries int
	ctx   context.Context // Of the last try.
}

func (s *script) Call(ctx context.Context, req *wire.Request) (wire.Response, error) {
	if req.Kind == wire.KindLookup {
		desc := describe(1, 1, "", "")
		desc.Replicas = desc.Replicas[:1]
		return wire.Response{Reports: []wire.Report{{Desc: desc}}}, nil
	}
	s.tries++
	s.ctx = ctx
	return wire.Response{}, s.errs[min(s.tries, len(s.errs))-1]
}

func TestWhatIsRetriedAndWhatStaysInDoubt(t *testing.T) {
	write, withID, read := wire.Request{Kind: wire.KindWrite}, wire.Request{Kind: wire.KindWrite, ID: []byte("1")}, wire.Request{Kind: wire.KindRead}
	doubt, elsewhere, unavailable := base.ErrAmbiguous, base.ErrNotLeader, base.ErrUnavailable
	for name, c := range map[string]struct {
		req  wire.Request
		errs []error
		want error
	}{
		"a write that did not run":        {write, []error{elsewhere, base.ErrRefused, nil}, nil},
		"a write that bounces":            {write, []error{base.ErrOverloaded, base.ErrUnreachable, base.ErrStoreFailing, base.ErrNodeClosing, nil}, nil},
		"a write that may have":           {write, []error{doubt, nil}, doubt},
		"a write that never runs":         {write, []error{elsewhere}, unavailable},
		"a call that any node refuses":    {write, []error{errors.Join(base.ErrRefused, base.ErrInvalidRequest), nil}, base.ErrRefused},
		"an ID, resolved":                 {withID, []error{doubt, elsewhere, nil}, nil},
		"an ID, never resolved":           {withID, []error{doubt, elsewhere}, doubt},
		"an ID, and then a store is full": {withID, []error{doubt, unavailable}, doubt},
		"a read with no answer":           {read, []error{doubt}, unavailable},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				directory := cluster.NewDirectory(wire.Hello{From: 1})
				r, began := New(nil, directory, directory, nil, &script{errs: c.errs}), time.Now()
				defer r.Close()
				_, err := r.Request(context.Background(), &c.req)
				if !errors.Is(err, c.want) || errors.Is(err, doubt) != errors.Is(c.want, doubt) || time.Since(began) > RequestTimeout {
					t.Errorf("got %v after %v, want %v", err, time.Since(began), c.want)
				}
			})
		})
	}
}

// servingRouter returns the router of a node that serves every request.
func servingRouter(t *testing.T) (*Router, *script) {
	node := &script{errs: []error{nil}}
	directory := cluster.NewDirectory(wire.Hello{From: 1})
	r := New(nil, directory, directory, nil, node)
	t.Cleanup(r.Close)
	return r, node
}

func TestContextValuesReachTheLocalNode(t *testing.T) {
	type key struct{}
	short, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	long, cancel := context.WithTimeout(t.Context(), time.Hour)
	defer cancel()
	for name, parent := range map[string]context.Context{
		"never ends": context.Background(), "can be cancelled": t.Context(), "ends soon": short, "ends too late": long,
	} {
		r, node := servingRouter(t)
		_, err := r.Request(context.WithValue(parent, key{}, name), &wire.Request{Kind: wire.KindRead})
		if err != nil {
			t.Fatal(err)
		}
		deadline, bounded := node.ctx.Deadline()
		if got := node.ctx.Value(key{}); got != name || !bounded || time.Until(deadline) > maxRequestTimeout {
			t.Errorf("under a context that %s, the node got the value %v and the deadline %v", name, got, deadline)
		}
	}
}

func TestFirstTryDoesNotAllocate(t *testing.T) {
	r, _ := servingRouter(t)
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute) // So that the router makes no timer.
	defer cancel()
	req := &wire.Request{Kind: wire.KindWrite}
	allocs := testing.AllocsPerRun(100, func() {
		if _, err := r.Request(ctx, req); err != nil {
			t.Fatal(err)
		}
	})
	if allocs != 0 {
		t.Errorf("a request made %v allocations", allocs)
	}
}
