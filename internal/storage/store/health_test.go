package store

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/rangekit/rangekit/internal/base"
	"github.com/rangekit/rangekit/internal/storage/engine"
	"github.com/rangekit/rangekit/internal/testing/disktest"
	"github.com/rangekit/rangekit/rangedesc"
	"github.com/rangekit/rangekit/replica/raftgroup"
)

const hang = "hang"

// hangingMachine is machine, except that a request that starts with hang waits until it is closed.
type hangingMachine chan struct{}

func (m hangingMachine) Apply(rw base.ReadWriter, cmd []byte) ([]byte, error) {
	m.wait(cmd)
	return machine{}.Apply(rw, cmd)
}

func (m hangingMachine) Query(r base.Reader, query []byte) ([]byte, error) {
	m.wait(query)
	return machine{}.Query(r, query)
}

func (m hangingMachine) wait(request []byte) {
	if bytes.HasPrefix(request, []byte(hang)) {
		<-m
	}
}

// useHangingMachine gives the first store a hangingMachine, which release closes.
func (p *pair) useHangingMachine() (release func()) {
	m := make(hangingMachine)
	p.restart(0, func(c *Config) { c.Machine = m })
	return sync.OnceFunc(func() { close(m) })
}

func TestStuckRangesTakeNeitherTheBudgetNorTheWorkers(t *testing.T) {
	const budget = 64 << 10
	runPair(t, Tuning{WriteBytes: budget}, func(t *testing.T, p *pair) {
		release := p.useHangingMachine()
		defer release()
		var stuck []*Range
		for i := range 17 { // More than there are workers.
			key := fmt.Sprintf("k%02d", i)
			p.split(key)
			stuck = append(stuck, p.leader(key))
		}
		p.split("z")
		large := strings.Repeat("v", budget/2)
		var writes sync.WaitGroup
		failures := make([]error, len(stuck))
		for i, r := range stuck {
			writes.Go(func() {
				_, failures[i] = r.Write(t.Context(), setting(string(r.Status().Desc.Span.Start), hang+large))
			})
		}
		synctest.Wait()

		ctx, cancel := context.WithTimeout(t.Context(), stuckAfter)
		defer cancel()
		_, err := p.leader("z").Write(ctx, setting("z", large))
		disktest.Check(t, err)
		time.Sleep(stuckAfter + time.Second)
		for _, r := range stuck {
			if !strings.HasPrefix(r.Stuck(), "Apply has not returned") {
				t.Errorf("%v says %q", r.ID(), r.Stuck())
			}
		}

		release()
		writes.Wait()
		disktest.Check(t, errors.Join(failures...))
		p.rest()
		if why := stuck[0].Stuck(); why != "" {
			t.Errorf("it still says %q", why)
		}
	})
}

func TestRangeRefusesQueriesWhileTooManyAreHung(t *testing.T) {
	runPair(t, Tuning{}, func(t *testing.T, p *pair) {
		release := p.useHangingMachine()
		defer release()
		p.split("z")
		r := p.leader("a")
		read := func(query string) error {
			_, _, err := r.Read(t.Context(), Basis{}, rangedesc.Point([]byte("a")), []byte(query), false)
			return err
		}
		for range maxHung {
			go func() { _ = read(hang) }()
		}
		time.Sleep(stuckAfter - time.Millisecond)
		if err := read(""); err != nil {
			t.Errorf("while they were only slow: %v", err)
		}
		time.Sleep(2 * cohortEvery)
		if err := read(""); !errors.Is(err, base.ErrUnavailable) {
			t.Errorf("once they were hung: %v", err)
		}
		p.want("z", "")
		release()
		time.Sleep(cohortEvery)
		if err := read(""); err != nil {
			t.Errorf("after they had returned: %v", err)
		}
	})
}

func TestStoreFailsRequestsWhileItsLoopHangsInACallback(t *testing.T) {
	runPair(t, Tuning{}, func(t *testing.T, p *pair) {
		r := p.leader("a")
		hold := make(chan struct{})
		p.onLoop(0, func(l *loop) { l.store.cfg.Peers = roundHook{p, func() { <-hold }} })
		time.Sleep(engine.StallAfter + raftgroup.Tick)
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		if _, err := r.Write(ctx, setting("a", "1")); !errors.Is(err, base.ErrStoreFailing) {
			t.Errorf("the write gave %v", err)
		}
		close(hold)
		synctest.Wait()
		p.set("a", "2")
	})
}
