package cluster

import (
	"bytes"
	"cmp"
	"slices"
	"sort"
	"time"

	"github.com/cockroachdb/errors"

	"github.com/rangekit/rangekit/internal/base"
	"github.com/rangekit/rangekit/internal/cluster/placement"
	"github.com/rangekit/rangekit/internal/errs"
	"github.com/rangekit/rangekit/internal/wire"
	"github.com/rangekit/rangekit/rangedesc"
)

const (
	maxRules         = 1024
	maxPolicyBytes   = 1 << 20
	minMaxRangeBytes = 1 << 10
)

// Policy is a policy with its defaults filled in and its rules in key order.
type Policy struct{ wire.Policy }

// Effective returns what a stored policy means.
func Effective(p wire.Policy) Policy {
	p.Voters = cmp.Or(p.Voters, 3)
	p.MaxRangeBytes = cmp.Or(p.MaxRangeBytes, max(512<<20, 4*p.MinRangeBytes))
	p.MinRangeBytes = cmp.Or(p.MinRangeBytes, p.MaxRangeBytes/16)
	p.DeadAfter = cmp.Or(p.DeadAfter, 5*time.Minute)
	return Policy{p}
}

// Normalise checks a policy, and returns it in the form in which it is stored.
func Normalise(p wire.Policy) (wire.Policy, error) {
	if len(p.Rules) > maxRules {
		return p, errors.Newf("%w: the policy has %d rules, and the limit is %d", base.ErrTooLarge, len(p.Rules), maxRules)
	}
	if err := base.CheckSize("policy", p.Size(), maxPolicyBytes); err != nil {
		return p, err
	}
	p.Rules = slices.SortedFunc(slices.Values(p.Rules), func(a, b wire.Rule) int { return bytes.Compare(a.Span.Start, b.Span.Start) })
	if err := Effective(p).check(); err != nil {
		return p, errs.Errorf("%w: the policy: %v", base.ErrInvalidChange, err)
	}
	return p, nil
}

// check also normalises the localities in p's rules.
func (p Policy) check() error {
	switch {
	case p.MinRangeBytes < 0 || p.MaxRangeBytes < minMaxRangeBytes:
		return errors.Newf("MinRangeBytes (%d) cannot be negative, and MaxRangeBytes (%d) must be at least %d", p.MinRangeBytes, p.MaxRangeBytes, minMaxRangeBytes)
	case p.MinRangeBytes >= p.MaxRangeBytes:
		return errors.Newf("MinRangeBytes (%d) must be below MaxRangeBytes (%d)", p.MinRangeBytes, p.MaxRangeBytes)
	case p.DeadAfter < 0:
		return errors.Newf("DeadAfter (%v) cannot be negative", p.DeadAfter)
	}
	if err := checkCounts(p.Voters, p.NonVoters); err != nil {
		return err
	}
	for i := range p.Rules {
		rule := &p.Rules[i]
		if i > 0 && rule.Span.Overlaps(p.Rules[i-1].Span) {
			return errs.Errorf("the rules for %v and %v overlap", p.Rules[i-1].Span, rule.Span)
		}
		if err := p.checkRule(rule); err != nil {
			return errs.Errorf("the rule for %v: %w", rule.Span, err)
		}
	}
	return nil
}

func (p Policy) checkRule(rule *wire.Rule) (err error) {
	goal := p.goalOf(rule)
	err = cmp.Or(
		base.CheckSpan(rule.Span), base.CheckSize("key", max(len(rule.Span.Start), len(rule.Span.End)), base.MaxKeyBytes),
		checkCounts(int32(goal.Voters), int32(goal.NonVoters)),
	)
	if err != nil {
		return err
	}
	for _, list := range []*[]string{&rule.Require, &rule.PreferLeader} {
		*list = slices.Clone(*list)
		for i, text := range *list {
			(*list)[i], err = placement.ParseLocality(text)
			if err != nil {
				return err
			}
			if (*list)[i] == "" {
				return errors.New("it lists an empty locality")
			}
		}
	}
	return nil
}

func checkCounts(voters, nonVoters int32) error {
	if voters < 0 || nonVoters < 0 || int64(voters)+int64(nonVoters) > rangedesc.MaxReplicas {
		return errors.Newf("%d voters and %d non-voters: neither can be negative, and together they are at most %d", voters, nonVoters, rangedesc.MaxReplicas)
	}
	return nil
}

// Goal returns what the policy wants of a range, going by its last keys. A rule's
// bound that is inside a record is cut at the record's start, so the first keys
// may be those of the rule before.
func (p Policy) Goal(span rangedesc.Span) placement.Goal {
	key := span.Start
	if inside := p.Boundaries(span); len(inside) > 0 {
		key = inside[len(inside)-1]
	}
	if i := p.firstRuleEndingAfter(key); i < len(p.Rules) && p.Rules[i].Span.Contains(key) {
		return p.goalOf(&p.Rules[i])
	}
	return p.goalOf(&wire.Rule{})
}

// goalOf gives a rule that sets Voters its own count of non-voters, even zero.
func (p Policy) goalOf(rule *wire.Rule) placement.Goal {
	voters, nonVoters := rule.Voters, rule.NonVoters
	if voters == 0 {
		voters, nonVoters = p.Voters, cmp.Or(nonVoters, p.NonVoters)
	}
	return placement.Goal{Voters: int(voters), NonVoters: int(nonVoters), Require: rule.Require, Prefer: rule.PreferLeader}
}

func (p Policy) firstRuleEndingAfter(key []byte) int {
	return sort.Search(len(p.Rules), func(i int) bool { return p.Rules[i].Span.EndsAfter(key) })
}

// Boundaries returns the bounds of rules that lie strictly inside span.
func (p Policy) Boundaries(span rangedesc.Span) (keys [][]byte) {
	for _, rule := range p.Rules[p.firstRuleEndingAfter(span.Start):] {
		if !span.EndsAfter(rule.Span.Start) {
			break
		}
		for _, key := range [][]byte{rule.Span.Start, rule.Span.End} {
			if span.Contains(key) && !bytes.Equal(key, span.Start) {
				keys = append(keys, key)
			}
		}
	}
	return slices.CompactFunc(keys, bytes.Equal)
}

// Cuts returns the keys at which the policy wants span split. record gives the
// first key of a key's record.
func (p Policy) Cuts(span rangedesc.Span, record func(key []byte) ([]byte, error)) [][]byte {
	return slices.DeleteFunc(p.Boundaries(span), func(key []byte) bool {
		first, err := record(key)
		return err != nil || bytes.Compare(first, span.Start) <= 0
	})
}

// Dead reports whether a store has been silent for DeadAfter, or is known to be lost.
func (p Policy) Dead(s Store, now time.Time) bool {
	return s.Gone() || s.Info.Stale || !s.Live && !s.DownSince.IsZero() && now.Sub(s.DownSince) >= p.DeadAfter
}
