package main

import (
	"cmp"
	"context"
	"fmt"
	"strings"
	"time"

	"github.com/cockroachdb/errors"

	"github.com/rangekit/rangekit"
	"github.com/rangekit/rangekit/rangedesc"
)

// policyJSON is what "policy --json" prints and "policy set --file" reads.
type policyJSON struct {
	Voters     int        `json:"voters"`
	NonVoters  int        `json:"non_voters"`
	MinRange   size       `json:"min_range_size"`
	MaxRange   size       `json:"max_range_size"`
	DeadAfter  duration   `json:"dead_after"`
	IgnoreLoad bool       `json:"ignore_load,omitempty"`
	Rules      []ruleJSON `json:"rules"`
}

type ruleJSON struct {
	Start        jsonBytes `json:"start"`
	End          jsonBytes `json:"end"`
	Voters       int       `json:"voters"`
	NonVoters    int       `json:"non_voters"`
	Require      []string  `json:"require,omitempty"`
	PreferLeader []string  `json:"prefer_leader,omitempty"`
}

func (c *client) readPolicy(ctx context.Context, file string) (rangekit.Policy, error) {
	var p *policyJSON
	n := 0
	err := readJSON(ctx, c.env, file, func(read *policyJSON) error {
		p, n = read, n+1
		return nil
	})
	if err == nil && (n != 1 || p == nil) {
		err = errorf("%s must hold one JSON object", file)
	}
	if err != nil {
		return rangekit.Policy{}, errors.WithHint(err, `"rangekit policy --json" prints a file of the right form.`)
	}
	policy := rangekit.Policy{
		Voters: p.Voters, NonVoters: p.NonVoters, MinRangeBytes: int64(p.MinRange), MaxRangeBytes: int64(p.MaxRange),
		DeadAfter: time.Duration(p.DeadAfter), IgnoreLoad: p.IgnoreLoad,
	}
	for i, r := range p.Rules {
		start, startErr := c.encoding.fromJSON(r.Start)
		end, endErr := c.encoding.fromJSON(r.End)
		if err := cmp.Or(startErr, endErr); err != nil {
			return rangekit.Policy{}, errors.Wrapf(err, "rule %d", i+1)
		}
		policy.Rules = append(policy.Rules, rangekit.Rule{
			Span: rangedesc.Span{Start: start, End: end}, Voters: r.Voters, NonVoters: r.NonVoters, Require: r.Require, PreferLeader: r.PreferLeader,
		})
	}
	return policy, nil
}

func (c *client) showPolicy(ctx context.Context) error {
	p, err := c.Policy(ctx)
	if err != nil {
		return err
	}
	j := policyJSON{p.Voters, p.NonVoters, size(p.MinRangeBytes), size(p.MaxRangeBytes), duration(p.DeadAfter), p.IgnoreLoad,
		each(p.Rules, func(r rangekit.Rule) ruleJSON {
			return ruleJSON{c.encoding.json(r.Span.Start), c.encoding.json(r.Span.End), r.Voters, r.NonVoters, r.Require, r.PreferLeader}
		})}
	rows := []string{
		row("voters", orDefault(j.Voters)), row("non-voters", j.NonVoters),
		row("min-range-size", orDefault(j.MinRange)), row("max-range-size", orDefault(j.MaxRange)),
		row("dead-after", orDefault(j.DeadAfter)),
	}
	if p.IgnoreLoad {
		rows = append(rows, row("ignore-load", true))
	}
	if len(p.Rules) > 0 {
		rows = append(rows, "", "START\tEND\tVOTERS\tNON-VOTERS\tREQUIRE\tPREFER-LEADER")
	}
	bounds := c.encoding.boundsAmong(each(p.Rules, func(r rangekit.Rule) rangedesc.Span { return r.Span }))
	for _, r := range p.Rules {
		start, end := bounds(r.Span)
		if r.Voters == 0 {
			r.Voters, r.NonVoters = p.Voters, cmp.Or(r.NonVoters, p.NonVoters)
		}
		rows = append(rows, row(start, end, orDefault(r.Voters), r.NonVoters,
			cmp.Or(strings.Join(r.Require, " or "), "-"), cmp.Or(strings.Join(r.PreferLeader, " then "), "-")))
	}
	c.report(j, rows...)
	return nil
}

func orDefault[T int | size | duration](setting T) string {
	if setting == 0 {
		return "default"
	}
	return fmt.Sprint(setting)
}
