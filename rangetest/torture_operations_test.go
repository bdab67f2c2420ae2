package rangetest_test

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"time"

	"github.com/rangekit/rangekit"
	"github.com/rangekit/rangekit/learner"
	"github.com/rangekit/rangekit/rangedesc"
	"github.com/rangekit/rangekit/scatter"
)

// The bounds that docs/guarantees.md gives, for ranges as small as these.
var (
	lookupBound    = 20 * time.Second
	operationBound = lookupBound + learner.DefaultChangeTimeout(0) + learner.DefaultRollbackTimeout + time.Second
)

// operation is an admin call, ready to be made.
type operation struct {
	name  string
	bound time.Duration
	run   func(ctx context.Context) error
}

func (x *torture) operate(random *rand.Rand) {
	op := x.choose(random, x.client(random))
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	if !x.calm && random.IntN(8) == 0 {
		defer time.AfterFunc(time.Duration(random.IntN(3000))*time.Microsecond, cancel).Stop()
	}
	x.note("%s", op.name)
	began := time.Now()
	err := op.run(ctx)
	x.note("%s: %v", op.name, err)

	allowed := []error{rangekit.ErrInvalidChange, rangekit.ErrDescriptorChanged, rangekit.ErrUnsplittable}
	if !x.calm {
		allowed = append(allowed, rangekit.ErrAmbiguous, rangekit.ErrUnavailable, rangekit.ErrUnsafeChange, rangekit.ErrSnapshotFailed,
			rangekit.ErrBusy, rangekit.ErrClosed, rangekit.ErrCancelled, rangekit.ErrNoOperation, context.Canceled, context.DeadlineExceeded)
	}
	switch took := time.Since(began); {
	case took > op.bound:
		x.t.Errorf("%s took %v, past its bound of %v", op.name, took, op.bound)
	case err != nil && (!isAny(err, allowed...) || strings.Contains(err.Error(), "already on its way")):
		x.t.Errorf("%s: %v", op.name, err)
	}
}

func (x *torture) choose(random *rand.Rand, client *rangekit.Client) operation {
	key := []byte(tortureKey(random.IntN(tortureKeys)))
	switch random.IntN(16) {
	case 0, 1:
		keys := [][]byte{key}
		for range random.IntN(3) {
			keys = append(keys, []byte(tortureKey(random.IntN(tortureKeys))))
		}
		return operation{fmt.Sprintf("split %s", keys), time.Duration(len(keys)) * operationBound, func(ctx context.Context) error {
			return client.Split(ctx, keys...)
		}}
	case 2:
		return operation{fmt.Sprintf("halve %s", key), operationBound, func(ctx context.Context) error { return client.SplitInHalf(ctx, key) }}
	case 3, 4, 5:
		return operation{fmt.Sprintf("merge %s", key), lookupBound + operationBound, func(ctx context.Context) error { return client.Merge(ctx, key) }}
	case 6, 7, 8:
		to := x.placement(random)
		return operation{fmt.Sprintf("relocate %s %v", key, to), operationBound, func(ctx context.Context) error { return client.Relocate(ctx, key, to) }}
	case 9, 10:
		to := x.placement(random)
		return operation{fmt.Sprintf("change %s %v", key, to), lookupBound + operationBound, func(ctx context.Context) error {
			return x.change(ctx, client, key, to)
		}}
	case 11:
		if !x.calm && random.IntN(2) == 0 {
			return operation{fmt.Sprintf("cancel %s", key), operationBound, func(ctx context.Context) error { return client.Cancel(ctx, key) }}
		}
		to := pick(random, x.c.Stores())
		return operation{fmt.Sprintf("transfer %s %v", key, to), operationBound, func(ctx context.Context) error { return client.TransferLeader(ctx, key, to) }}
	case 12:
		o := scatter.Options{ChangeTimeout: 3 * time.Second, RollbackTimeout: 2 * time.Second, MaxAttempts: 3, Concurrency: 64}
		bound := 2*lookupBound + time.Duration(o.MaxAttempts)*(o.ChangeTimeout+o.RollbackTimeout+2*time.Second)
		return operation{"scatter", bound, func(ctx context.Context) error {
			_, err := client.Scatter(ctx, rangedesc.Span{}, o)
			return err
		}}
	default:
		return x.govern(random, client, key)
	}
}

// placement has from one to five voters, mostly three, and sometimes a non-voter.
func (x *torture) placement(random *rand.Rand) (p rangedesc.Placement) {
	stores := x.c.Stores()
	random.Shuffle(len(stores), func(i, j int) { stores[i], stores[j] = stores[j], stores[i] })
	var taken []rangedesc.StoreID
	voters, nonVoters := pick(random, []int{1, 2, 3, 3, 3, 3, 3, 4, 5}), random.IntN(4)/3
	if x.redundant {
		voters = max(voters, 3)
	}
	for _, s := range stores {
		switch {
		case slices.Contains(taken, s):
		case len(p.Voters) < voters:
			p.Voters = append(p.Voters, s)
		case len(p.NonVoters) < nonVoters:
			p.NonVoters = append(p.NonVoters, s)
		}
		taken = append(taken, x.c.Node(s).StoreIDs()...)
	}
	return p
}

// change also checks that the answer is true: that of success has the new stores.
func (x *torture) change(ctx context.Context, client *rangekit.Client, key []byte, to rangedesc.Placement) error {
	ranges, err := client.Ranges(ctx, rangedesc.Point(key))
	if err != nil {
		return err
	}
	before := ranges[0].Desc
	after, err := client.ChangeReplicas(ctx, before, before.ChangesTo(to)...)
	// A later change may already show, but takes more generations than this one's four.
	if err == nil && (after.Generation <= before.Generation || after.Generation <= before.Generation+3 && !after.Placement(0).SameStores(to)) {
		return errors.New("it succeeded with " + after.String())
	}
	return err
}

// govern changes what the cluster does by itself, or looks at it.
func (x *torture) govern(random *rand.Rand, client *rangekit.Client, key []byte) operation {
	store := pick(random, x.c.Stores())
	switch random.IntN(5) {
	case 0, 1:
		p := rangekit.Policy{
			Voters: pick(random, []int{1, 3, 3, 5}), NonVoters: random.IntN(2), MaxRangeBytes: 1 << 10, MinRangeBytes: 300,
			DeadAfter: time.Second, Rules: []rangekit.Rule{{Span: rangedesc.Span{Start: key}, Voters: 3}},
		}
		if x.redundant {
			p.Voters = max(p.Voters, 3)
		}
		return operation{fmt.Sprintf("policy %+v", p), lookupBound, func(ctx context.Context) error { return client.SetPolicy(ctx, p) }}
	case 2:
		return operation{fmt.Sprintf("drain %v", store), 3*time.Second + lookupBound, func(ctx context.Context) error {
			drain, cancel := context.WithTimeout(ctx, 3*time.Second)
			defer cancel()
			if err := client.Drain(drain, store); err != nil && drain.Err() == nil && !errors.Is(err, rangekit.ErrUnplaceable) {
				return err
			}
			return client.Undrain(ctx, store)
		}}
	case 3:
		return operation{fmt.Sprintf("check %s", key), operationBound, func(ctx context.Context) error {
			_, err := client.CheckConsistency(ctx, rangedesc.Point(key))
			if errors.Is(err, rangekit.ErrInconsistent) {
				return errors.New(err.Error())
			} else if errors.Is(err, rangekit.ErrUnavailable) {
				return nil // A replica can move or merge away under the check.
			}
			return err
		}}
	default:
		return operation{"ranges", lookupBound, func(ctx context.Context) error {
			_, err := client.Ranges(ctx, rangedesc.Span{Start: key})
			return err
		}}
	}
}
