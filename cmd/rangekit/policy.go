package main

import (
	"context"
	"slices"

	"github.com/cockroachdb/errors"
	"github.com/spf13/cobra"

	"github.com/rangekit/rangekit"
)

func policyCommand(e env) *cobra.Command {
	show := func(use, short string) *cobra.Command {
		return e.verb(&cobra.Command{Use: use, Short: short, Args: cobra.NoArgs}, func(ctx context.Context, c *client, _ []string) error {
			return c.showPolicy(ctx)
		})
	}
	cmd := show("policy", "Show or change what the cluster keeps true by itself")
	cmd.AddCommand(show("show", "Show the policy"), dryRunFlag(policySetCommand(e)), dryRunFlag(setRuleCommand(e)), dryRunFlag(removeRuleCommand(e)), policyWaitCommand(e))
	return cmd
}

func policySetCommand(e env) *cobra.Command {
	var file string
	var given rangekit.Policy
	cmd := &cobra.Command{
		Use:   "set",
		Short: "Change the settings that are given, and keep the rest",
		Long: `Change the settings that are given, and keep the rest. Zero restores a default.
With --file, the rest comes from that file, which is as "policy --json" prints.`,
		Example: `  rangekit policy set --voters 5 --max-range-size 64MiB --dead-after 10m`,
		Args:    takes(0, 0),
	}
	f := cmd.Flags()
	f.StringVar(&file, "file", "", "replace the whole policy, rules included, with that in `FILE`")
	f.IntVar(&given.Voters, "voters", 0, "`N` voters for each range")
	f.IntVar(&given.NonVoters, "non-voters", 0, "`N` non-voters for each range")
	f.Var((*size)(&given.MinRangeBytes), "min-range-size", "merge smaller ranges")
	f.Var((*size)(&given.MaxRangeBytes), "max-range-size", "split larger ranges")
	f.Var((*duration)(&given.DeadAfter), "dead-after", "replace the replicas of a store that is silent for this long")
	f.BoolVar(&given.IgnoreLoad, "ignore-load", false, "split and move nothing for load; --ignore-load=false undoes it")
	cmd.MarkFlagsOneRequired("file", "voters", "non-voters", "min-range-size", "max-range-size", "dead-after", "ignore-load")
	return e.verb(cmd, func(ctx context.Context, c *client, _ []string) error {
		var filed rangekit.Policy
		if f.Changed("file") {
			var err error
			if filed, err = c.readPolicy(ctx, file); err != nil {
				return err
			}
		}
		return c.editPolicy(ctx, func(p *rangekit.Policy) error {
			setIf(f.Changed("file"), p, filed)
			setIf(f.Changed("voters"), &p.Voters, given.Voters)
			setIf(f.Changed("non-voters"), &p.NonVoters, given.NonVoters)
			setIf(f.Changed("min-range-size"), &p.MinRangeBytes, given.MinRangeBytes)
			setIf(f.Changed("max-range-size"), &p.MaxRangeBytes, given.MaxRangeBytes)
			setIf(f.Changed("dead-after"), &p.DeadAfter, given.DeadAfter)
			setIf(f.Changed("ignore-load"), &p.IgnoreLoad, given.IgnoreLoad)
			return nil
		})
	})
}

func setIf[T any](given bool, field *T, value T) {
	if given {
		*field = value
	}
}

func setRuleCommand(e env) *cobra.Command {
	var rule rangekit.Rule
	cmd := e.verb(&cobra.Command{
		Use:     "set-rule",
		Short:   "Add the rule for a span, or replace it",
		Example: `  rangekit policy set-rule --prefix eu/ --require region=eu --prefer-leader region=eu,zone=a`,
		Args:    takes(0, 0),
	}, func(ctx context.Context, c *client, _ []string) error {
		return c.editPolicy(ctx, func(p *rangekit.Policy) error {
			rule.Span = c.span
			p.Rules = append(slices.DeleteFunc(p.Rules, c.isRuleForSpan), rule)
			return nil
		})
	})
	f := cmd.Flags()
	f.IntVar(&rule.Voters, "voters", 0, "`N` voters for each range")
	f.IntVar(&rule.NonVoters, "non-voters", 0, "`N` non-voters for each range")
	f.StringArrayVar(&rule.Require, "require", nil, "a `LOCALITY` in which replicas may be; repeat it for more")
	f.StringArrayVar(&rule.PreferLeader, "prefer-leader", nil, "a `LOCALITY` for the leader; repeat it for the next best")
	cmd.MarkFlagsOneRequired("voters", "non-voters", "require", "prefer-leader")
	return spanFlags(cmd)
}

func removeRuleCommand(e env) *cobra.Command {
	return spanFlags(e.verb(&cobra.Command{
		Use:   "remove-rule",
		Short: "Remove the rule for exactly this span",
		Args:  takes(0, 0),
	}, func(ctx context.Context, c *client, _ []string) error {
		return c.editPolicy(ctx, func(p *rangekit.Policy) error {
			if !slices.ContainsFunc(p.Rules, c.isRuleForSpan) {
				return errorf(`no rule is for exactly %v: list them with "rangekit policy"`, c.span)
			}
			p.Rules = slices.DeleteFunc(p.Rules, c.isRuleForSpan)
			return nil
		})
	}))
}

func (c *client) isRuleForSpan(r rangekit.Rule) bool { return r.Span.Equal(c.span) }

func policyWaitCommand(e env) *cobra.Command {
	return e.verb(&cobra.Command{
		Use:   "wait",
		Short: "Wait until every range meets the policy, and its replicas have caught up",
		Args:  takes(0, 0),
	}, func(ctx context.Context, c *client, _ []string) error {
		update, end := c.progress("waiting for ranges")
		defer end()
		return c.WaitReplicatedWithProgress(ctx, update)
	})
}

func (c *client) editPolicy(ctx context.Context, edit func(*rangekit.Policy) error) error {
	if c.dryRun {
		return c.planPolicy(ctx, edit)
	}
	err := c.UpdatePolicy(ctx, edit)
	switch {
	case errors.Is(err, rangekit.ErrAmbiguous):
		return errors.WithHint(err, `It may have taken effect, or may yet. Look with "rangekit policy".`)
	case errors.IsAny(err, rangekit.ErrInvalidChange, rangekit.ErrBusy):
		return errors.WithHint(err, `The policy is as it was: see it with "rangekit policy".`)
	case err != nil:
		return err
	}
	return c.showPolicy(ctx)
}

func (c *client) planPolicy(ctx context.Context, edit func(*rangekit.Policy) error) error {
	p, err := c.Policy(ctx)
	if err != nil {
		return err
	}
	if err := edit(&p); err != nil {
		return err
	}
	return c.showPlan(c.PlanPolicy(ctx, p))
}
