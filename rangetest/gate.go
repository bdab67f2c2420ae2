package rangetest

import (
	"cmp"
	"context"
	"slices"
	"sync"

	"github.com/rangekit/rangekit/rangedesc"
)

// Gate is a fault that lasts until it is released, or until Heal.
type Gate struct {
	reached, released chan struct{}
	reachOnce         sync.Once
	releaseOnce       sync.Once
	step              Step
}

func (c *Cluster) newGate() *Gate {
	g := &Gate{reached: make(chan struct{}), released: make(chan struct{})}
	c.onHeal(g.Release)
	return g
}

// Reached is closed when the gate first stops something.
func (g *Gate) Reached() <-chan struct{} { return g.reached }

// Step returns the step that first reached a gate from PauseAt. Call it only
// once Reached is closed.
func (g *Gate) Step() Step { return g.step }

// Release ends the fault, and lets go of what it holds.
func (g *Gate) Release() { g.releaseOnce.Do(func() { close(g.released) }) }

// reach is always true, so that it can end a condition.
func (g *Gate) reach() bool { return g.reachAt(Step{}) }

func (g *Gate) reachAt(step Step) bool {
	g.reachOnce.Do(func() {
		g.step = step
		close(g.reached)
	})
	return true
}

func (g *Gate) isReleased() bool {
	select {
	case <-g.released:
		return true
	default:
		return false
	}
}

// Step is a step of an operation, on the store that leads its range.
type Step struct {
	Store rangedesc.StoreID
	Range rangedesc.RangeID
	// Name is, of a replica change: check, add, fill, swap, hand-over, leave or
	// remove. Of a split: split. Of a merge: collocate, begin, freeze, await, and
	// then commit, or abort, thaw and clear.
	Name string
}

type pause struct {
	*Gate
	at Step
}

// PauseAt holds operations as they are about to take a step, until the gate is
// released or their deadlines pass. Fields of at that are zero match any.
func (c *Cluster) PauseAt(at Step) *Gate {
	p := &pause{c.newGate(), at}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.pauses = append(slices.DeleteFunc(c.pauses, (*pause).isReleased), p)
	return p.Gate
}

func (c *Cluster) atStep(ctx context.Context, l *life, step Step) {
	c.mu.Lock()
	pauses := slices.Clone(c.pauses)
	c.mu.Unlock()
	for _, p := range pauses {
		if step == (Step{cmp.Or(p.at.Store, step.Store), cmp.Or(p.at.Range, step.Range), cmp.Or(p.at.Name, step.Name)}) && !p.isReleased() {
			p.reachAt(step)
			select {
			case <-p.released:
			case <-ctx.Done():
			case <-l.power.Done():
			}
		}
	}
}
