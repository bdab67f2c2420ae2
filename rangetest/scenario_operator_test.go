package rangetest_test

import (
	"context"
	"fmt"
	"strings"

	"github.com/rangekit/rangekit"
	"github.com/rangekit/rangekit/rangedesc"
)

var operatorCommands = commands{
	"cancel-operation": func(s *story, l *line) string {
		client, key := l.client(), l.target().Span.Start
		return s.act(l, func(ctx context.Context) error { return client.Cancel(ctx, key) })
	},
	"retire": func(s *story, l *line) string {
		client, store := l.client(), l.store()
		return s.act(l, func(ctx context.Context) error { return client.Retire(ctx, store) })
	},
	"try-start": func(s *story, l *line) string { return classify(s.c.TryStart(l.store())) },
	"peers": func(s *story, l *line) (out string) {
		for _, id := range l.asStores(l.words()) {
			out += id.String() + ":"
			for _, node := range s.c.NodeRouter(id).Directory().Snapshot().Nodes {
				out += " " + node.Node.String()
			}
			out += "\n"
		}
		return out
	},
	"listed":  (*story).listed,
	"outcome": (*story).outcome,
	"plan":    (*story).plan,
}

// listed prints the stores that a client lists.
func (s *story) listed(l *line) (out string) {
	for _, store := range s.status(l).Stores {
		out += store.ID.String() + when(!store.Live, " down") + when(store.Draining, fmt.Sprint(" draining from ", store.DrainFrom)) + "\n"
	}
	return out
}

// outcome prints the last record of a range's history, with its failure.
func (s *story) outcome(l *line) string {
	client, key := l.client(), l.target().Span.Start
	return s.call(l, func(ctx context.Context) (string, error) {
		history, err := client.History(ctx, key)
		if err != nil {
			return "", err
		}
		last := history[len(history)-1]
		return last.Kind + when(last.Failure != "", ", since: "+last.Failure), nil
	})
}

func (s *story) plan(l *line) string {
	client := l.client()
	var plan func(context.Context) (rangekit.Plan, error)
	switch of := l.word(); of {
	case "drain":
		store := l.store()
		plan = func(ctx context.Context) (rangekit.Plan, error) { return client.PlanDrain(ctx, store) }
	case "policy":
		p := l.policy()
		plan = func(ctx context.Context) (rangekit.Plan, error) { return client.PlanPolicy(ctx, p) }
	case "rule":
		p := rangekit.Policy{Rules: []rangekit.Rule{l.rule()}}
		plan = func(ctx context.Context) (rangekit.Plan, error) { return client.PlanPolicy(ctx, p) }
	default:
		l.fail("it cannot plan %q", of)
	}
	return s.call(l, func(ctx context.Context) (string, error) {
		p, err := plan(ctx)
		return when(err == nil, describePlan(p)), err
	})
}

func describePlan(p rangekit.Plan) string {
	copies := map[rangedesc.StoreID]int{}
	for _, m := range p.Moves {
		for _, c := range m.Range.Desc.ChangesTo(m.To) {
			if _, there := m.Range.Desc.OnStore(c.StoreID); !there {
				copies[c.StoreID]++
			}
		}
	}
	gains := strings.TrimPrefix(fmt.Sprint(copies), "map")
	return fmt.Sprintf("%d KiB to %s, %d splits, %d unplaceable", p.Bytes()>>10, gains, p.Splits, len(p.Unplaceable))
}
