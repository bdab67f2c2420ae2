package rangetest_test

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/rangekit/rangekit/internal/cluster/route"
	"github.com/rangekit/rangekit/rangedesc"
	"github.com/rangekit/rangekit/scatter"
)

var operationCommands = commands{
	"remember": func(s *story, l *line) string {
		s.descs[l.text("as", "")] = l.target()
		return ""
	},
	"change": (*story).change,
	"relocate": func(s *story, l *line) string {
		client, key := l.client(), l.target().Span.Start
		to := rangedesc.Placement{Voters: l.stores("voters"), NonVoters: l.stores("non-voters")}
		return s.act(l, func(ctx context.Context) error { return client.Relocate(ctx, key, to) })
	},
	"transfer": func(s *story, l *line) string {
		client, key, to := l.client(), l.target().Span.Start, l.store()
		return s.act(l, func(ctx context.Context) error { return client.TransferLeader(ctx, key, to) })
	},
	"split": func(s *story, l *line) string {
		client, keys := l.client(), [][]byte{}
		for _, word := range l.words() {
			keys = append(keys, []byte(word))
		}
		return s.act(l, func(ctx context.Context) error { return client.Split(ctx, keys...) })
	},
	"merge": func(s *story, l *line) string {
		client, key := l.client(), l.target().Span.Start
		return s.act(l, func(ctx context.Context) error { return client.Merge(ctx, key) })
	},
	"scatter": (*story).scatter,
}

func (s *story) change(l *line) string {
	var expected rangedesc.Descriptor
	if name := l.text("expect", ""); name != "" {
		expected = named(l, s.descs, name)
	} else {
		expected = l.target()
	}
	var changes []rangedesc.Change
	for kind, name := range [...]string{
		rangedesc.AddVoter: "add", rangedesc.RemoveVoter: "remove",
		rangedesc.AddNonVoter: "add-non-voter", rangedesc.RemoveNonVoter: "remove-non-voter",
	} {
		for _, store := range l.stores(name) {
			changes = append(changes, rangedesc.Change{Type: rangedesc.ChangeType(kind), StoreID: store})
		}
	}
	client := l.client()
	return s.act(l, func(ctx context.Context) error {
		_, err := client.ChangeReplicas(ctx, expected, changes...)
		return err
	})
}

func (s *story) scatter(l *line) string {
	o := scatter.Options{
		ChangeTimeout: l.duration("change-timeout", 0), RollbackTimeout: l.duration("rollback-timeout", 0),
		MaxAttempts: l.number("attempts", 0), Concurrency: l.number("concurrency", 0), KeepLeaders: l.flag("keep-leaders"),
	}
	client, restless, brief := l.client(), l.flag("restless"), l.flag("brief")
	return s.call(l, func(ctx context.Context) (_ string, err error) {
		var report scatter.Report
		if restless {
			report, err = s.scatterRestlessly(ctx, o)
		} else {
			report, err = client.Scatter(ctx, rangedesc.Span{}, o)
		}
		if brief {
			return "ended", nil
		}
		var out []string
		for _, r := range report.Ranges {
			out = append(out, fmt.Sprintf("%v attempts=%d %s", r.After, r.Attempts, classify(r.Err)))
		}
		return when(err == nil, "ok\n") + strings.Join(out, "\n"), err
	})
}

// scatterRestlessly runs the loop with a planner that always wants a range's
// last voter on some store that it lacks.
func (s *story) scatterRestlessly(ctx context.Context, o scatter.Options) (scatter.Report, error) {
	reports, err := s.router.Ranges(ctx, rangedesc.Span{})
	if err != nil {
		return scatter.Report{}, err
	}
	var ranges []scatter.Range
	for _, report := range reports {
		ranges = append(ranges, route.RangeOf(report))
	}
	plan := func(r scatter.Range, _ []rangedesc.StoreID) (rangedesc.Placement, error) {
		to := r.Desc.Placement(r.Leader)
		free := slices.DeleteFunc(s.c.Stores(), func(id rangedesc.StoreID) bool { return slices.Contains(to.Voters, id) })
		to.Voters[len(to.Voters)-1] = free[0]
		return to, nil
	}
	return scatter.Run(ctx, route.Mover{Router: s.router, Reason: "scatter", Manual: true}, ranges, plan, o)
}
