package upkeep_test

import (
	"bytes"
	"context"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/rangekit/rangekit"
	"github.com/rangekit/rangekit/kv"
	"github.com/rangekit/rangekit/rangedesc"
	"github.com/rangekit/rangekit/rangetest"
)

// These need options that are code. The rest of upkeep is told in the top-level testdata.

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func status(t *testing.T, c *rangetest.Cluster) []rangekit.RangeStatus {
	t.Helper()
	s, err := c.Client().Status(t.Context(), rangedesc.Span{})
	must(t, err)
	return s.Ranges
}

func TestRuleBoundsInsideRecords(t *testing.T) {
	o := rangetest.Options{Machine: kv.Machine{}, SplitKey: func(key []byte) []byte { return key[:min(len(key), 1)] }}
	rangetest.Run(t, o, func(t *testing.T, c *rangetest.Cluster) {
		rule := func(start, end string, voters int) rangekit.Rule {
			return rangekit.Rule{Span: rangedesc.Span{Start: []byte(start), End: []byte(end)}, Voters: voters}
		}
		// The second rule is all inside one record, so it comes to nothing.
		must(t, c.Client().SetPolicy(t.Context(), rangekit.Policy{Rules: []rangekit.Rule{rule("b5", "d5", 1), rule("f1", "f2", 2)}}))
		must(t, c.Client().WaitReplicated(t.Context()))
		for range 2 {
			var got []string
			for _, r := range status(t, c) {
				got = append(got, fmt.Sprint(r.Desc.Span, len(r.Desc.Replicas)))
			}
			if want := []string{`[min, "b") 3`, `["b", "d") 1`, `["d", "f") 3`, `["f", max) 3`}; !slices.Equal(got, want) {
				t.Fatalf("got %q, want %q", got, want)
			}
			time.Sleep(time.Minute)
		}
	})
}

// faulty halts the third replica to apply a write to the key "poison".
type faulty struct {
	kv.Machine
	halt    func() error
	applied *atomic.Int32
}

func (m faulty) Apply(rw rangekit.ReadWriter, cmd []byte) ([]byte, error) {
	if bytes.Equal(rw.Span().Start, []byte("poison")) && m.applied.Add(1) == 3 {
		return nil, m.halt()
	}
	return m.Machine.Apply(rw, cmd)
}

// A replica that its machine halted would halt again elsewhere. Neither repair,
// balance nor a merge touches its range, and it does not pass for a sound one.
func TestHaltedByItsMachineStays(t *testing.T) {
	for name, halt := range map[string]func() error{
		"ErrHalt": func() error { return rangekit.ErrHalt },
		"panic":   func() error { panic("a bug") },
	} {
		t.Run(name, func(t *testing.T) {
			o := rangetest.Options{Machine: faulty{halt: halt, applied: new(atomic.Int32)}}
			rangetest.Run(t, o, func(t *testing.T, c *rangetest.Cluster) {
				ctx, client := t.Context(), c.Client()
				policy := rangekit.Policy{DeadAfter: time.Second}
				for _, span := range []rangedesc.Span{rangedesc.Prefix([]byte("a")), rangedesc.Prefix([]byte("p"))} {
					policy.Rules = append(policy.Rules, rangekit.Rule{Span: span})
				}
				must(t, client.SetPolicy(ctx, policy))
				must(t, client.WaitReplicated(ctx))
				must(t, kv.New(client).Put(ctx, []byte("poison"), []byte("1")))
				time.Sleep(5 * time.Second)
				before := status(t, c)[3]
				if len(before.Halted) != 1 || !before.UnderReplicated || before.Unavailable {
					t.Errorf("after the halt: %+v", before)
				}
				brief, cancel := context.WithTimeout(ctx, time.Second)
				defer cancel()
				if err := client.WaitReplicated(brief); !strings.Contains(fmt.Sprint(err), "has halted") {
					t.Errorf("WaitReplicated gave %v", err)
				}

				for range 3 {
					c.AddNode("")
				}
				time.Sleep(30 * time.Second)
				must(t, client.SetPolicy(ctx, rangekit.Policy{DeadAfter: time.Second}))
				time.Sleep(30 * time.Second)
				after := status(t, c)
				if len(after) != 3 || !after[1].Desc.Equal(before.Desc) {
					t.Errorf("want %v as it was, and the ranges on its left merged; got %+v", before.Desc, after)
				}
				for store := range before.Halted {
					c.Stop(store)
					c.Start(store)
				}
				must(t, client.WaitReplicated(ctx))
			})
		})
	}
}
