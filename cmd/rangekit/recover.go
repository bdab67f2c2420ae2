package main

import (
	"bufio"
	"context"
	"crypto/sha256"
	"fmt"
	"slices"
	"strings"

	"github.com/cockroachdb/errors"
	"github.com/spf13/cobra"

	"github.com/rangekit/rangekit/internal/diagnosis"
	"github.com/rangekit/rangekit/rangedesc"
	"github.com/rangekit/rangekit/recovery"
)

// recoverer is the flags of recover.
type recoverer struct {
	env
	with                         []string
	inventory, yes, dryRun, json bool
}

func recoverCommand(e env) *cobra.Command {
	r := recoverer{env: e}
	cmd := &cobra.Command{
		Use:   "recover DIR...",
		Short: "Restart from the survivors of a lost quorum; acknowledged writes may be lost",
		Long: `Bring a cluster back from its surviving stores, after a quorum is lost for good.
It is the last resort: ` + diagnosis.RecoverRisk + `.

Stop every node first. It prints a plan and what may be lost, and changes nothing
until you confirm. Every store that it is not told of is given up, and can never
return. If it is cut short, run it again: it finishes the same plan.

With survivors on several machines, take an --inventory on each, and then run
recover on each --with all of them. Each must print the same plan ID.`,
		Example: `  rangekit recover data/1

  rangekit recover --inventory data/1 > a.json          # on each machine
  rangekit recover data/1 --with a.json --with b.json   # then on each machine`,
		Args: takes(1, -1),
		RunE: func(cmd *cobra.Command, dirs []string) error { return r.run(cmd.Context(), dirs) },
	}
	f := cmd.Flags()
	f.BoolVar(&r.inventory, "inventory", false, "only print what these stores hold, for --with on other machines")
	f.StringArrayVar(&r.with, "with", nil, "a `FILE` of other survivors' inventories; repeat it for more")
	f.BoolVar(&r.yes, "yes", false, "do not ask for confirmation")
	f.BoolVar(&r.dryRun, "dry-run", false, "only print the plan")
	f.BoolVar(&r.json, "json", false, "print the plan as JSON")
	cmd.MarkFlagsMutuallyExclusive("inventory", "dry-run", "yes")
	cmd.MarkFlagsMutuallyExclusive("inventory", "with")
	return cmd
}

func (r recoverer) run(ctx context.Context, dirs []string) (err error) {
	if slices.Contains(r.with, "-") && !r.yes && !r.dryRun {
		return errors.New("--with - leaves no stdin to confirm on: name a file, or add --yes or --dry-run")
	}
	local := make([]recovery.Inventory, len(dirs))
	for i, dir := range dirs {
		if local[i], err = recovery.Inspect(ctx, dir); err != nil {
			return errors.WithHint(err, "Nothing was changed. Each DIR must be a surviving store whose node is stopped.")
		}
	}
	if r.inventory {
		for _, inv := range local {
			r.printJSON(inv)
		}
		return nil
	}
	survivors, err := r.survivors(ctx, local)
	if err != nil {
		return errors.WithHint(err, `Nothing was changed. Each --with must be a file that --inventory printed.`)
	}
	plan, err := recovery.NewPlan(survivors)
	if err != nil {
		return errors.WithHint(err, "Nothing was changed. Name each surviving store of one cluster, once.")
	}
	if r.show(plan); r.dryRun || len(plan.Ranges()) == 0 {
		return nil
	}
	outcome, err := r.apply(ctx, plan, dirs, local)
	if err != nil {
		return err
	}
	next := "Start the surviving nodes"
	if len(survivors) > len(dirs) {
		next = "Run this command on every other survivor too, and only then start the nodes"
	}
	r.warnf("%s. %s. New nodes with empty directories can then join.", outcome, next)
	return nil
}

// apply confirms the plan and applies it, unless every store in dirs has had it.
// It says which of them it changed. local has their inventories.
func (r recoverer) apply(ctx context.Context, plan *recovery.Plan, dirs []string, local []recovery.Inventory) (outcome string, err error) {
	var had, pending []rangedesc.StoreID
	for _, inv := range local {
		if plan.AppliedTo(inv) {
			had = append(had, inv.Store())
		} else {
			pending = append(pending, inv.Store())
		}
	}
	if len(pending) == 0 {
		return list(had) + " already had this plan, so nothing was changed", nil
	} else if err := r.confirm(ctx, plan); err != nil {
		return "", err
	}
	for _, dir := range dirs {
		if err := plan.Apply(ctx, dir); err != nil {
			return "", errors.WithHint(err, "Start no node yet. Mend that and run the same command again: it finishes this plan.")
		}
	}
	if outcome = "recovered " + list(pending); len(had) > 0 {
		outcome += ", and " + list(had) + " already had this plan"
	}
	return outcome, nil
}

// survivors returns the inventories in the files, and the local ones that they
// lack. The files come first so that machines with the same files make the same
// plan. Plan.Apply refuses a store that has run since.
func (r recoverer) survivors(ctx context.Context, local []recovery.Inventory) (all []recovery.Inventory, err error) {
	for _, file := range r.with {
		before := len(all)
		err := readJSON(ctx, r.env, file, func(inv recovery.Inventory) error {
			all = append(all, inv)
			return nil
		})
		if err != nil {
			return nil, err
		} else if len(all) == before {
			return nil, errorf("%s holds no inventory", file)
		}
	}
	filed := each(all, recovery.Inventory.Store)
	for _, inv := range local {
		if !slices.Contains(filed, inv.Store()) {
			all = append(all, inv)
		}
	}
	return all, nil
}

func (r recoverer) show(plan *recovery.Plan) {
	type rangeJSON struct {
		descJSON
		Loss string `json:"loss"`
	}
	id := fmt.Sprintf("%.4x", sha256.Sum256([]byte(plan.String())))
	switch {
	case r.json:
		r.printJSON(struct {
			ID     string              `json:"id"`
			Lost   []rangedesc.StoreID `json:"lost"`
			Ranges []rangeJSON         `json:"ranges"`
		}{id, append([]rangedesc.StoreID{}, plan.Lost()...), each(plan.Ranges(), func(p recovery.Range) rangeJSON {
			return rangeJSON{asText.descJSON(p.After), p.Loss.String()}
		})})
	case len(plan.Ranges()) == 0:
		r.printf("%v", plan)
	default:
		r.printf("Plan ID: %s\n%v\n", id, plan)
	}
}

// confirm has the operator type the stores that are given up, since a survivor
// left out by mistake is among them.
func (r recoverer) confirm(ctx context.Context, plan *recovery.Plan) error {
	if r.yes {
		return nil
	}
	phrase := "recover"
	if lost := plan.Lost(); len(lost) > 0 {
		phrase = "give up " + list(lost)
	}
	_, _ = fmt.Fprintf(r.stderr, "This cannot be undone. To go on, type %q: ", phrase)
	answer := bufio.NewScanner(r.input(ctx))
	if answer.Scan() && answer.Err() == nil && slices.Equal(fields(strings.ToLower(answer.Text())), fields(phrase)) {
		return nil
	}
	_, _ = fmt.Fprintln(r.stderr)
	return errorf("not confirmed, so nothing was changed: type %q, or add --yes", phrase)
}
