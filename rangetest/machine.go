package rangetest

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/rangekit/rangekit/internal/base"
	"github.com/rangekit/rangekit/rangedesc"
)

// machineFaults is what is wrong with the state machine on one host. It outlasts a restart.
type machineFaults struct {
	mu     sync.Mutex
	apply  time.Duration
	stalls []machineStall
}

type machineStall struct {
	*Gate
	span    rangedesc.Span
	queries bool // It holds Query, and not Apply.
}

// SlowMachine makes each call of Apply on a node take so long, until Heal.
func (c *Cluster) SlowMachine(store rangedesc.StoreID, apply time.Duration) {
	f := &c.host(store).machineFaults
	f.setApply(apply)
	c.onHeal(func() { f.setApply(0) })
}

// StallApply makes a node's calls of Apply wait for the gate, if they start in span. The zero
// Span has every key.
func (c *Cluster) StallApply(store rangedesc.StoreID, span rangedesc.Span) *Gate {
	return c.host(store).machineFaults.add(machineStall{Gate: c.newGate(), span: span})
}

// StallQuery is StallApply for Query.
func (c *Cluster) StallQuery(store rangedesc.StoreID, span rangedesc.Span) *Gate {
	return c.host(store).machineFaults.add(machineStall{Gate: c.newGate(), span: span, queries: true})
}

func (f *machineFaults) setApply(d time.Duration) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.apply = d
}

func (f *machineFaults) add(s machineStall) *Gate {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.stalls = append(slices.DeleteFunc(slices.Clone(f.stalls), machineStall.isReleased), s)
	return s.Gate
}

// faultyMachine is a host's machine in one of its lives.
type faultyMachine struct {
	base.StateMachine
	faults *machineFaults
	power  context.Context
}

func (m faultyMachine) Apply(rw base.ReadWriter, cmd []byte) ([]byte, error) {
	m.hold(rw.Span().Start, false)
	return m.StateMachine.Apply(rw, cmd)
}

func (m faultyMachine) Query(r base.Reader, query []byte) ([]byte, error) {
	m.hold(r.Span().Start, true)
	return m.StateMachine.Query(r, query)
}

// hold delays a call by the faults that it meets, for as long as the host has power.
func (m faultyMachine) hold(key []byte, query bool) {
	m.faults.mu.Lock()
	apply, stalls := m.faults.apply, m.faults.stalls
	m.faults.mu.Unlock()
	for _, s := range stalls {
		if s.queries == query && s.span.Contains(key) && s.reach() {
			select {
			case <-s.released:
			case <-m.power.Done():
			}
		}
	}
	if apply > 0 && !query {
		select {
		case <-time.After(apply):
		case <-m.power.Done():
		}
	}
}
