package wire

import (
	"cmp"
	"slices"

	"github.com/cockroachdb/errors"

	"github.com/rangekit/rangekit/internal/base"
	"github.com/rangekit/rangekit/rangedesc"
)

// MaxStoresPerNode bounds one join.
const MaxStoresPerNode = 64

// Member returns the record's entry for a store.
func (r *Record) Member(id rangedesc.StoreID) (Member, bool) {
	if id < 1 || int(id) > len(r.Stores) { // IDs are dense, and nobody is ever dropped.
		return Member{}, false
	}
	return r.Stores[id-1], true
}

// Gone reports whether the store may never return.
func (m Member) Gone() bool { return m.Barred || m.Retired }

// RetiredNodes returns the nodes whose stores are all retired.
func (r *Record) RetiredNodes() map[rangedesc.NodeID]bool {
	retired := map[rangedesc.NodeID]bool{}
	for _, m := range r.Stores {
		if m.Retired {
			retired[m.Node] = true
		}
	}
	for _, m := range r.Stores {
		if !m.Retired {
			delete(retired, m.Node)
		}
	}
	return retired
}

// Joined returns the stores that the join with this token added.
func (r *Record) Joined(token uint64) []Member {
	return slices.DeleteFunc(slices.Clone(r.Stores), func(m Member) bool { return m.Token != token })
}

// PolicyEditsKept is how many of the policy's latest changes a record can recognise.
const PolicyEditsKept = 64

// Changed returns the record after c. Making a change twice is the same as once.
func (r Record) Changed(c *RecordChange) (Record, error) {
	r.Version++
	r.Stores = slices.Clone(r.Stores)
	switch {
	case c.Join != nil:
		return r.join(*c.Join)
	case c.Policy != nil:
		return r.setPolicy(*c.Policy, c.Edit)
	case c.Upgrade != nil:
		return r.upgrade(*c.Upgrade)
	}
	id := max(c.Drain, c.Undrain, c.Seal, c.Retire)
	if _, known := r.Member(id); !known {
		return r, base.UnknownStore(id)
	}
	return r, r.Stores[id-1].change(c)
}

func (m *Member) change(c *RecordChange) error {
	switch {
	case m.Retired && c.Undrain != 0:
		return errors.Newf("%w: %v is retired, for good", base.ErrInvalidChange, m.Store)
	case m.Retired:
	case c.Retire != 0 && !m.Sealed:
		return errors.Newf("%w: %v was drained or undrained meanwhile, so try again", base.ErrInvalidChange, m.Store)
	case c.Retire != 0:
		m.Retired = true
	case c.Undrain != 0:
		m.Draining, m.Sealed = false, false
		m.DrainFrom = 0
	default:
		if !m.Draining {
			m.DrainFrom = c.DrainFrom
		}
		m.Draining, m.Sealed = true, c.Seal != 0
	}
	return nil
}

func (r Record) setPolicy(p Policy, edit *PolicyEdit) (Record, error) {
	if r.Protocol < 2 {
		r.Policy = p
		return r, nil
	}
	if edit == nil {
		edit = new(PolicyEdit) // It comes from a client of protocol 1.
	}
	switch {
	case edit.Token != 0 && slices.Contains(r.PolicyEdits, edit.Token):
		return r, nil
	case edit.Conditional && edit.Version != r.PolicyVersion:
		return r, base.ErrPolicyChanged
	}
	kept := r.PolicyEdits[max(0, len(r.PolicyEdits)+1-PolicyEditsKept):]
	r.Policy = p
	r.PolicyVersion++
	r.PolicyEdits = slices.Concat(kept, []uint64{edit.Token})
	return r, nil
}

func (r Record) upgrade(u Upgrade) (Record, error) {
	switch {
	case u.Protocol > NewestProtocol:
		return r, errors.Newf("%w: the cluster has moved on to protocol %d, so upgrade this node", base.ErrHalt, u.Protocol)
	case int(u.Stores) != len(r.Stores):
		return r, errors.Newf("%w: a store has joined since the nodes were asked", base.ErrInvalidChange)
	}
	r.Protocol = max(r.Protocol, u.Protocol)
	r.Machine = cmp.Or(r.Machine, u.Machine)
	return r, nil
}

func (r Record) join(j Join) (Record, error) {
	var last rangedesc.NodeID
	for _, m := range r.Stores {
		last = max(last, m.Node)
	}
	switch {
	case j.Token == 0 || j.Stores < 1 || j.Stores > MaxStoresPerNode || j.Node < 0 || j.Node > last:
		return r, errors.Newf("%w: a join of %d stores to node %d", base.ErrInvalidRequest, j.Stores, j.Node)
	case len(r.Joined(j.Token)) > 0:
		return r, nil
	case j.Node == 0:
		j.Node = last + 1
	}
	for range j.Stores {
		r.Stores = append(r.Stores, Member{Store: rangedesc.StoreID(len(r.Stores) + 1), Node: j.Node, Token: j.Token})
	}
	return r, nil
}
