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
}

func (s *script) Call(_ context.Context, req *wire.Request) (wire.Response, error) {
	if req.Kind == wire.KindLookup {
		desc := describe(1, 1, "", "")
		desc.Replicas = desc.Replicas[:1]
		return wire.Response{Reports: []wire.Report{{Desc: desc}}}, nil
	}
	s.tries++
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
