package rangekit

import (
	"context"
	"math"
	"slices"
	"time"

	"github.com/rangekit/rangekit/internal/base"
	"github.com/rangekit/rangekit/internal/wire"
	"github.com/rangekit/rangekit/rangedesc"
)

// Policy is what the cluster keeps true by itself, unless its nodes are Manual.
// Zero fields are defaults. Replicas are always spread over localities as widely
// as the stores allow.
type Policy struct {
	// Voters defaults to 3.
	Voters, NonVoters int
	// A range's size here is its Bytes and its ResultBytes together.
	// A range above MaxRangeBytes (512 MiB) is split in half. One below
	// MinRangeBytes (a sixteenth of the maximum) takes in its right neighbour, if
	// together they stay under three quarters of the maximum.
	MinRangeBytes, MaxRangeBytes int64
	// DeadAfter is the silence after which a store's replicas are replaced, and how long
	// a replica may be stuck in Apply or a flush before it is. It defaults to five minutes.
	DeadAfter time.Duration
	// IgnoreLoad keeps the cluster from splitting and moving ranges to even out its stores' [Load].
	IgnoreLoad bool
	// Rules must not overlap. Their bounds become range boundaries. With
	// Options.SplitKey, a bound inside a record stands for the record's start.
	Rules []Rule
}

// Rule is the policy for one span. A locality is written as in Options.Locality,
// and a store is in it if the store has each of its tiers.
type Rule struct {
	Span rangedesc.Span
	// With Voters zero, each count that is zero is the policy's.
	Voters, NonVoters int
	// Require, if not empty, lists the localities in which replicas may be.
	Require []string
	// PreferLeader lists localities for the leader, best first.
	PreferLeader []string
}

// SetPolicy replaces the cluster's policy, whatever it is. To change a part of it,
// use UpdatePolicy. A policy that is invalid is refused. One that cannot be met is
// kept: WaitReplicated and Status then say why.
func (c *Client) SetPolicy(ctx context.Context, p Policy) error {
	return c.router.SetPolicy(ctx, p.stored())
}

// UpdatePolicy has edit change the cluster's policy, and loses no other change. If
// one gets in first, edit is called again with the newer policy. If that keeps
// happening, it fails with [ErrBusy]. An error from edit changes nothing.
func (c *Client) UpdatePolicy(ctx context.Context, edit func(*Policy) error) error {
	return c.router.UpdatePolicy(ctx, func(stored wire.Policy) (wire.Policy, error) {
		p := policyOf(stored)
		err := edit(&p)
		return p.stored(), err
	})
}

// Policy returns the cluster's policy as it was set, with its rules in key order.
func (c *Client) Policy(ctx context.Context) (Policy, error) {
	record, err := c.router.Record(ctx, nil)
	if err != nil {
		return Policy{}, err
	}
	return policyOf(record.Policy), nil
}

func (p Policy) stored() wire.Policy {
	count := func(n int) int32 { return int32(max(min(n, math.MaxInt32), math.MinInt32)) }
	stored := wire.Policy{
		Voters: count(p.Voters), NonVoters: count(p.NonVoters),
		MinRangeBytes: p.MinRangeBytes, MaxRangeBytes: p.MaxRangeBytes, DeadAfter: p.DeadAfter, IgnoreLoad: p.IgnoreLoad,
	}
	for _, r := range p.Rules {
		stored.Rules = append(stored.Rules, wire.Rule{
			Span: r.Span, Voters: count(r.Voters), NonVoters: count(r.NonVoters), Require: r.Require, PreferLeader: r.PreferLeader,
		})
	}
	return stored
}

// policyOf shares no memory with stored.
func policyOf(stored wire.Policy) Policy {
	p := Policy{
		Voters: int(stored.Voters), NonVoters: int(stored.NonVoters),
		MinRangeBytes: stored.MinRangeBytes, MaxRangeBytes: stored.MaxRangeBytes, DeadAfter: stored.DeadAfter, IgnoreLoad: stored.IgnoreLoad,
	}
	for _, r := range stored.Rules {
		p.Rules = append(p.Rules, Rule{
			Span: r.Span.Clone(), Voters: int(r.Voters), NonVoters: int(r.NonVoters),
			Require: slices.Clone(r.Require), PreferLeader: slices.Clone(r.PreferLeader),
		})
	}
	return p
}

// WaitReplicated returns once every range has a leader, and live replicas where
// the policy wants them, all caught up. With three voters or more, any one node may then
// be stopped, as in a rolling restart. If it gives up, its error names ranges and what they lack.
//
// It waits until ctx's deadline. With none, it waits for as long as the changes
// that it first finds may take, and gives up with [ErrUnplaceable] after 30 s in
// which nothing more could be done.
func (c *Client) WaitReplicated(ctx context.Context) error {
	return c.WaitReplicatedWithProgress(ctx, nil)
}

// WaitReplicatedWithProgress is WaitReplicated, and calls progress with the count of ranges
// that have come right, of those that were not. The count never falls, though the total may grow.
func (c *Client) WaitReplicatedWithProgress(ctx context.Context, progress func(done, total int)) error {
	return c.router.WaitReplicated(ctx, progress)
}

// Drain moves every replica off a store, and returns once it has none. The store
// keeps no more until Undrain, through restarts too, and draining goes on if
// the call ends early. If the store is down, its replicas are replaced without
// waiting for DeadAfter. Manual nodes drain as well, and move nothing else.
//
// If some ranges have nowhere to go, it moves the rest and then names them in an
// [ErrUnplaceable].
func (c *Client) Drain(ctx context.Context, store rangedesc.StoreID) error {
	return c.DrainWithProgress(ctx, store, nil)
}

// DrainWithProgress is Drain, and calls progress with the count of replicas that
// have gone. The count never falls, though splits may add to the total.
func (c *Client) DrainWithProgress(ctx context.Context, store rangedesc.StoreID, progress func(done, total int)) error {
	if store < 1 {
		return base.UnknownStore(store)
	}
	return c.router.Drain(ctx, store, progress)
}

// Retire bars an empty store for good. The cluster stops listing it, and stops calling its node
// if that has no other. If the store is running it stops, as its node does with its last store.
//
// It fails with [ErrInvalidChange] if a range has a replica there, so Drain it first, and with
// [ErrUnsafeChange] if the store is down and some range has no leader to say that it has none.
func (c *Client) Retire(ctx context.Context, store rangedesc.StoreID) error {
	return c.router.Retire(ctx, store)
}

// Undrain lets a store take replicas again.
func (c *Client) Undrain(ctx context.Context, store rangedesc.StoreID) error {
	if store < 1 {
		return base.UnknownStore(store)
	}
	_, err := c.router.Record(ctx, &wire.RecordChange{Undrain: store})
	return err
}
