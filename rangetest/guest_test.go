package rangetest_test

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	crdberrors "github.com/cockroachdb/errors"

	"github.com/rangekit/rangekit"
	"github.com/rangekit/rangekit/internal/base"
	"github.com/rangekit/rangekit/rangedesc"
	"github.com/rangekit/rangekit/rangetest"
)

func TestGuestCannotSwallowAStorageError(t *testing.T) {
	for name, victim := range map[string]rangedesc.StoreID{"leader": 1, "follower": 2} {
		t.Run(name, func(t *testing.T) {
			runGuest(t, rangetest.Options{}, func(t *testing.T, g *guest) {
				g.set("k", "old")
				time.Sleep(time.Second)
				g.FailReads(victim)
				var swallowed atomic.Int32
				err := g.write(g.point("k"), func(rw rangekit.ReadWriter) ([]byte, error) {
					value, _, err := rw.Get([]byte("k"))
					if err != nil {
						swallowed.Add(1)
						return nil, nil
					}
					return nil, rw.Set([]byte("k"), slices.Concat(value, []byte(" and new")))
				})
				if victim == 1 {
					g.wantError(err, rangekit.ErrAmbiguous, "storage error")
				} else {
					g.must(err)
				}
				g.wantHalts(rangekit.HaltEvent{Store: victim, Range: 1, Err: errors.New("injected disk error")})
				if g.want("k", "old and new"); swallowed.Load() != 1 {
					t.Errorf("the machine met %d errors, want 1", swallowed.Load())
				}
				// Run's check restarts the victim, which matches only if it applies the entry again.
			})
		})
	}
}

func TestGuestQueryOnABadDiskIsAnsweredElsewhere(t *testing.T) {
	runGuest(t, rangetest.Options{}, func(t *testing.T, g *guest) {
		g.set("k", "v")
		g.FailReads(1)
		got, err := g.read(g.point("k"), func(r rangekit.Reader) ([]byte, error) {
			value, _, _ := r.Get([]byte("k"))
			return value, nil
		})
		if got != "v" || err != nil {
			t.Errorf("the read gave %q, %v", got, err)
		}
		g.wantHalts(rangekit.HaltEvent{Store: 1, Range: 1, Err: errors.New("injected disk error")})
	})
}

var guestHalts = map[string]func() error{
	"panic in Apply: oops": func() error { panic("oops") },
	"too new":              func() error { return fmt.Errorf("too new: %w", rangekit.ErrHalt) },
}

// halting sets k, and halts for as long as broken is true.
func (g *guest) halting(broken *atomic.Bool, halt func() error) guestApply {
	return func(rw rangekit.ReadWriter) ([]byte, error) {
		old, _, _ := rw.Get([]byte("k"))
		err := rw.Set([]byte("k"), slices.Concat(old, []byte("once")))
		if broken.Load() {
			return nil, halt()
		}
		return nil, err
	}
}

func TestGuestHaltsOneReplicaUntilItsRestart(t *testing.T) {
	for text, halt := range guestHalts {
		t.Run(text, func(t *testing.T) {
			runGuest(t, rangetest.Options{}, func(t *testing.T, g *guest) {
				g.split("m")
				var broken atomic.Bool
				g.Partition(3) // So that it alone meets the command while the machine is broken.
				g.must(g.write(g.point("k"), g.halting(&broken, halt)))
				time.Sleep(time.Second)
				broken.Store(true)
				g.Heal()
				time.Sleep(5 * time.Second)
				halted := rangekit.HaltEvent{Store: 3, Range: 1, Err: errors.New(text)}
				g.wantHalts(halted)

				// Its range goes on without it, and its store's other range with it.
				g.set("a", "1")
				g.must(g.client.TransferLeader(t.Context(), []byte("m"), 3))
				g.set("z", "1")

				g.bounce(3)
				time.Sleep(5 * time.Second)
				g.wantHalts(halted)
				broken.Store(false)
				time.Sleep(time.Minute)
				if r := g.InnerStore(3).Find(nil); r.Bytes() != 0 || r.Report().Halted == "" {
					t.Errorf("with no restart, the replica has gone on to %+v", r.Report())
				}

				g.bounce(3)
				time.Sleep(5 * time.Second)
				g.must(g.client.TransferLeader(t.Context(), nil, 3))
				g.want("k", "once")
			})
		})
	}
}

func TestGuestThatHaltsEveryReplicaLeavesOtherRangesAlone(t *testing.T) {
	for text, halt := range guestHalts {
		t.Run(text, func(t *testing.T) {
			runGuest(t, rangetest.Options{}, func(_ *testing.T, g *guest) {
				g.split("m")
				var broken atomic.Bool
				broken.Store(true)
				err := g.write(g.point("k"), g.halting(&broken, halt))
				g.wantError(err, rangekit.ErrAmbiguous, text)
				g.wantError(err, rangekit.ErrHalt, text)
				cause := errors.New(text)
				g.wantHalts([]rangekit.HaltEvent{{Store: 1, Range: 1, Err: cause}, {Store: 2, Range: 1, Err: cause}, {Store: 3, Range: 1, Err: cause}}...)
				_, err = g.client.Write(g.within(3*time.Second), g.setting("a", "1"))
				g.wantError(err, rangekit.ErrUnavailable, "")
				g.set("z", "1")

				broken.Store(false)
				g.bounce(1, 2, 3)
				g.want("k", "once")
			})
		})
	}
}

func TestGuestPanicInQueryIsThatReadsError(t *testing.T) {
	runGuest(t, rangetest.Options{}, func(t *testing.T, g *guest) {
		g.set("k", "v")
		_, err := g.read(g.point("k"), func(r rangekit.Reader) ([]byte, error) {
			return nil, r.Scan(r.Span(), func(_, _ []byte) bool { panic("oops") })
		})
		if g.wantError(err, nil, "panic in Query: oops"); isAny(err, base.Classes()...) {
			t.Errorf("%v is one of the library's errors", err)
		}
		g.want("k", "v")
		g.Stop(1) // It fails if an iterator was left open.
	})
}

func TestGuestReachesOnlyTheSpanOfItsRequest(t *testing.T) {
	runGuest(t, rangetest.Options{}, func(t *testing.T, g *guest) {
		g.set("a", "kept")
		g.set("d", "kept")
		span := g.span("b", "d")
		visit := func(key, _ []byte) bool { t.Errorf("the scan reached %q", key); return true }
		reads := []func(rangekit.Reader) error{
			func(r rangekit.Reader) error { _, _, err := r.Get([]byte("a")); return err },
			func(r rangekit.Reader) error { _, _, err := r.Get([]byte("d")); return err },
			func(r rangekit.Reader) error { return r.Scan(g.span("a", "c"), visit) },
			func(r rangekit.Reader) error { return r.Scan(g.span("b", ""), visit) },
		}
		writes := []func(rangekit.ReadWriter) error{
			func(rw rangekit.ReadWriter) error { return rw.Set([]byte("d"), nil) },
			func(rw rangekit.ReadWriter) error { return rw.Delete([]byte("a")) },
			func(rw rangekit.ReadWriter) error { return rw.DeleteSpan(g.span("b", "d\x00")) },
			func(rw rangekit.ReadWriter) error { return rw.DeleteSpan(rangedesc.Span{}) },
		}
		for _, read := range reads {
			_, err := g.read(span, func(r rangekit.Reader) ([]byte, error) { return nil, read(r) })
			g.wantError(err, rangekit.ErrOutOfSpan, span.String())
			writes = append(writes, func(rw rangekit.ReadWriter) error { return read(rw) })
		}
		for _, write := range writes {
			err := g.write(span, func(rw rangekit.ReadWriter) ([]byte, error) {
				return nil, errors.Join(rw.Set([]byte("b"), []byte("discarded")), write(rw))
			})
			g.wantError(err, rangekit.ErrOutOfSpan, span.String())
			// Every replica is refused alike, so the machine may carry on.
			g.must(g.write(span, func(rw rangekit.ReadWriter) ([]byte, error) {
				_ = write(rw)
				return nil, rw.Set([]byte("c"), []byte("written"))
			}))
		}
		for key, value := range map[string]string{"a": "kept", "b": "", "c": "written", "d": "kept"} {
			g.want(key, value)
		}
	})
}

func TestGuestErrorDiscardsItsWritesAndIsItsOwn(t *testing.T) {
	runGuest(t, rangetest.Options{}, func(t *testing.T, g *guest) {
		g.set("a", "kept")
		own := errors.New("no credit")
		causes := slices.DeleteFunc(append(base.Classes(), own), func(err error) bool { return errors.Is(err, rangekit.ErrHalt) })
		for _, cause := range causes {
			var runs atomic.Int32
			r := guestRequest(g, g.span("a", "z"), func(rw rangekit.ReadWriter) ([]byte, error) {
				runs.Add(1)
				return []byte("result"), errors.Join(rw.DeleteSpan(rw.Span()), rw.Set([]byte("b"), []byte("discarded")), fmt.Errorf("paying: %w", cause))
			})
			r.ID = r.Payload
			for _, client := range []*rangekit.Client{g.Node(1).Client, g.client} { // The second gets the stored result.
				out, err := client.Write(t.Context(), r)
				_, isMachine := errors.AsType[*rangekit.MachineError](err)
				if !isMachine || out != nil || err.Error() != "paying: "+cause.Error() ||
					isAny(err, base.Classes()...) || errors.Is(err, own) != errors.Is(cause, own) {
					t.Errorf("a machine that returned %q gave %q, %#v", cause, out, err)
				}
			}
			if time.Sleep(time.Second); runs.Load() != 3 {
				t.Errorf("a machine that returned %q ran %d times on three replicas", cause, runs.Load())
			}
		}
		g.want("a", "kept")
		g.want("b", "")
	})
}

func TestGuestThatIsNotDeterministicFailsTheCheck(t *testing.T) {
	for name, command := range map[string]func(rw rangekit.ReadWriter, replica byte) ([]byte, error){
		"value":   func(rw rangekit.ReadWriter, n byte) ([]byte, error) { return nil, rw.Set([]byte("k"), []byte{n}) },
		"key":     func(rw rangekit.ReadWriter, n byte) ([]byte, error) { return nil, rw.Set([]byte{'k', n}, nil) },
		"result":  func(_ rangekit.ReadWriter, n byte) ([]byte, error) { return []byte{n}, nil },
		"failure": func(rw rangekit.ReadWriter, n byte) ([]byte, error) { return nil, rw.Set([]byte{'k' + n}, nil) },
	} {
		t.Run(name, func(t *testing.T) {
			runGuest(t, rangetest.Options{}, func(t *testing.T, g *guest) {
				g.SkipCheck()
				var runs atomic.Int32
				r := guestRequest(g, g.span("k", "l"), func(rw rangekit.ReadWriter) ([]byte, error) { return command(rw, byte(runs.Add(1)/3)) })
				r.ID = []byte("id")
				_, _ = g.client.Write(t.Context(), r) // The leader may be the odd one.
				g.wantError(g.Check(), nil, "may not be deterministic")
			})
		})
	}
}

func TestGuestTimeIsTheSameOnEveryReplica(t *testing.T) {
	runGuest(t, rangetest.Options{}, func(t *testing.T, g *guest) {
		var mu sync.Mutex
		var seen []time.Time
		g.SetWeather(rangetest.Weather{Delay: 10 * time.Millisecond})
		g.Partition(3)
		sent := time.Now()
		g.must(g.write(g.point("k"), func(rw rangekit.ReadWriter) ([]byte, error) {
			mu.Lock()
			defer mu.Unlock()
			seen = append(seen, rw.Time())
			return nil, nil
		}))
		answered := time.Now()
		time.Sleep(time.Minute) // The third applies it that much later.
		g.must(g.Check())
		mu.Lock()
		defer mu.Unlock()
		if len(seen) != 3 || len(slices.Compact(slices.Clone(seen))) != 1 || !seen[0].After(sent) || !seen[0].Before(answered) {
			t.Errorf("the replicas saw %v for a write from %v to %v", seen, sent, answered)
		}
	})
}

type fullError struct{}

func (fullError) Error() string { return "full" }

func TestGuestErrorMatchesWhatItWrappedAndNothingElse(t *testing.T) {
	errFull, errEmpty, errStacked := errors.New("full"), errors.New("empty"), crdberrors.New("full")
	sentinels := []error{errFull, errEmpty, errStacked, fullError{}, errors.New("no queue"), rangekit.ErrOutOfSpan}
	runGuest(t, rangetest.Options{}, func(t *testing.T, g *guest) {
		for _, fail := range []func(r rangekit.Reader) error{
			func(rangekit.Reader) error { return errFull },
			func(rangekit.Reader) error { return fmt.Errorf("no queue: %s", "full") },
			func(rangekit.Reader) error { return fmt.Errorf("%w (balance 3)", errFull) },
			func(rangekit.Reader) error { return fmt.Errorf("%s: %w", strings.Repeat("k", 5000), errFull) },
			func(rangekit.Reader) error { return errors.Join(errEmpty, fmt.Errorf("and %w", fullError{})) },
			func(rangekit.Reader) error { return crdberrors.Wrap(errStacked, "pushing") },
			func(r rangekit.Reader) error {
				_, _, outside := r.Get([]byte("outside"))
				return fmt.Errorf("%w: %w", errEmpty, outside)
			},
		} {
			var mu sync.Mutex
			var returned error
			query := func(r rangekit.Reader) ([]byte, error) {
				mu.Lock()
				defer mu.Unlock()
				returned = fail(r)
				return nil, returned
			}
			read := guestRequest(g, g.point("k"), query)
			write := guestRequest(g, g.point("k"), func(rw rangekit.ReadWriter) ([]byte, error) { return query(rw) })
			write.ID = write.Payload
			for _, client := range []*rangekit.Client{g.Node(1).Client, g.Node(2).Client, g.client} { // Two get the stored result.
				_, writeErr := client.Write(t.Context(), write)
				_, readErr := client.Read(t.Context(), read)
				mu.Lock()
				for i, sentinel := range sentinels {
					if want := errors.Is(returned, sentinel); errors.Is(writeErr, sentinel) != want || errors.Is(readErr, sentinel) != want {
						t.Errorf("%.60q matches sentinel %d: %v. That is not so of the write's or the read's error", returned, i, want)
					}
				}
				mu.Unlock()
			}
		}
	})
}

func TestGuestMayKeepAndChangeItsBuffers(t *testing.T) {
	runGuest(t, rangetest.Options{}, func(t *testing.T, g *guest) {
		g.split("a")
		g.Partition(3) // So that it gets the entries from the leader's log, once that has applied them.
		for _, key := range []string{"a1", "a2", "a3"} {
			g.set(key, "value")
		}
		scribble := func(r rangekit.Reader) (kept []byte, err error) {
			var keys [][]byte
			err = r.Scan(r.Span(), func(key, value []byte) bool {
				keys = append(keys, key)
				clear(value)
				return true
			})
			value, _, _ := r.Get([]byte("a1"))
			clear(value)
			clear(r.Span().Start)
			return slices.Concat(keys...), err
		}
		out, err := g.client.Write(t.Context(), guestRequest(g, g.span("a", "b"), func(rw rangekit.ReadWriter) ([]byte, error) {
			g.must(rw.Set([]byte("a1"), []byte("newer")))
			return scribble(rw)
		}))
		g.must(err)
		page, _, err := g.Node(1).ReadPage(t.Context(), guestRequest(g, g.span("a", ""), scribble))
		if g.must(err); string(out) != "a1a2a3" || string(page) != "a1a2a3" {
			t.Errorf("it kept the keys %q and %q", out, page)
		}
		g.want("a1", "newer")
		g.want("a2", "value")
	})
}
