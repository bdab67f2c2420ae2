package rangetest_test

import (
	"math"
	"slices"
	"testing"
	"time"

	"github.com/rangekit/rangekit"
	"github.com/rangekit/rangekit/kv"
	"github.com/rangekit/rangekit/learner"
	"github.com/rangekit/rangekit/rangedesc"
	"github.com/rangekit/rangekit/rangetest"
	"github.com/rangekit/rangekit/scatter"
)

func TestPlanOfAScatterIsWhatItThenDoes(t *testing.T) {
	runPlaced(t, rangetest.Options{Nodes: 6, Manual: true}, func(t *testing.T, p *placed) {
		ctx, client := t.Context(), p.Client()
		for i := 1; i < 20; i++ {
			p.must(client.Split(ctx, numbered(i)))
		}
		plan, err := client.PlanScatter(ctx, rangedesc.Span{}, scatter.Options{})
		p.must(err)
		planned := 0
		for _, m := range plan.Moves {
			planned += learner.Copies(m.Range.Desc, m.Range.Desc.ChangesTo(m.To))
		}
		report, err := client.Scatter(ctx, rangedesc.Span{}, scatter.Options{})
		p.must(err)
		made := 0
		for _, r := range report.Ranges {
			made += learner.Copies(r.Before, r.Before.ChangesTo(r.After.Placement(0)))
		}
		if planned != made || made != 30 { // Half of the replicas.
			t.Errorf("it planned %d copies, and made %d", planned, made)
		}
		plan, err = client.PlanScatter(ctx, rangedesc.Span{}, scatter.Options{})
		if err != nil || len(plan.Moves) > 0 {
			t.Errorf("afterwards it plans %v, %v", plan.Moves, err)
		}
	})
}

func TestLoadHistoryShowsWhereTheLoadWas(t *testing.T) {
	runPlaced(t, rangetest.Options{Manual: true}, func(t *testing.T, p *placed) {
		ctx, client := t.Context(), p.Client()
		p.must(client.Split(ctx, []byte("m")))
		began := time.Now().Truncate(time.Minute).Add(time.Minute)
		time.Sleep(time.Until(began))
		for _, key := range []string{"a", "z"} {
			for range 180 {
				p.must(kv.New(client).Put(ctx, []byte(key), nil))
				time.Sleep(time.Second)
			}
		}
		samples, err := client.LoadHistory(ctx)
		p.must(err)
		for minute, key := range map[time.Duration]string{1: "a", 4: "z"} {
			at := slices.DeleteFunc(slices.Clone(samples), func(s rangekit.LoadSample) bool { return !s.Time.Equal(began.Add(minute * time.Minute)) })
			if len(at) != 1 || !at[0].Span.Contains([]byte(key)) || math.Abs(at[0].Cost-2) > 0.2 { // A write costs 2, on its leader alone.
				t.Errorf("minute %d has %v", minute, at)
			}
		}
	})
}

func TestRecoveryGivesARetiredStoreNothing(t *testing.T) {
	runPlaced(t, rangetest.Options{Nodes: 4, StoresPerNode: 2, Manual: true}, func(t *testing.T, p *placed) {
		ctx, client := t.Context(), p.Client()
		p.must(client.Relocate(ctx, nil, rangedesc.Placement{Voters: []rangedesc.StoreID{3, 5, 7}}))
		p.must(client.Split(ctx, []byte("m")))
		p.must(client.Relocate(ctx, nil, rangedesc.Placement{Voters: []rangedesc.StoreID{2, 5, 7}}))
		p.must(client.Retire(ctx, 1))
		time.Sleep(time.Second)
		for _, id := range []rangedesc.StoreID{3, 5, 7} {
			p.Destroy(id)
		}
		p.Recover()
		p.must(kv.New(p.Node(2).Client).Put(ctx, []byte("z"), nil))
	})
}
