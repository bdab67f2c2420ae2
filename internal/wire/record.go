package wire

import (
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

// Joined returns the stores that the join with this token added.
func (r *Record) Joined(token uint64) []Member {
	return slices.DeleteFunc(slices.Clone(r.Stores), func(m Member) bool { return m.Token != token })
}

// Changed returns the record after c. Making a change twice is the same as once.
func (r Record) Changed(c *RecordChange) (Record, error) {
	r.Version++
	r.Stores = slices.Clone(r.Stores)
	switch {
	case c.Join != nil:
		return r.join(*c.Join)
	case c.Policy != nil:
		r.Policy = *c.Policy
	default:
		id := max(c.Drain, c.Undrain)
		if _, known := r.Member(id); !known {
			return r, errors.Newf("%w: unknown store %v", base.ErrInvalidChange, id)
		}
		r.Stores[id-1].Draining = c.Drain != 0
	}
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
