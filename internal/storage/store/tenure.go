package store

import (
	"github.com/rangekit/rangekit/rangedesc"
	"github.com/rangekit/rangekit/replica"
)

// Tenure is a time for which a replica serves one span as its leader, in one term. It is read-only.
type Tenure struct {
	Desc rangedesc.Descriptor // As it began.
	Term uint64
}

// Tenure returns the replica's present tenure, or nil. The observer will hear of its end. A
// leader that is cut off keeps its tenure until it finds that out.
func (r *Range) Tenure() *Tenure { return r.tenure.Load() }

// Leads reports whether the replica leads, as far as it can know. A store that has stalled takes no
// messages, so its replicas never hear that they have been deposed.
func (r *Range) Leads() bool { return r.Status().Leading && !r.store.engine.Stalled() }

// publishTenure ends or begins a tenure, if the replica's status calls for that.
func (m *member) publishTenure() {
	r, s := m.handle, m.loop.store
	if !m.initialised() {
		return
	}
	st, was := r.Status(), r.Tenure()
	// A frozen range may have been merged away on other stores, which then serve its keys.
	serves := r.Leads() && st.FrozenBy == 0
	if was == nil && !serves || was != nil && serves && was.lastsUnder(st) {
		return
	}
	var now *Tenure
	if serves {
		now = &Tenure{Desc: st.Desc, Term: st.Term}
	}
	r.tenure.Store(now)
	r.Meter.Reset()
	s.cfg.Observer.TenureChanged(r, was, now)
}

func (t *Tenure) lastsUnder(st *replica.Status) bool {
	return t.Term == st.Term && (t.Desc.Generation == st.Desc.Generation || t.Desc.Span.Equal(st.Desc.Span))
}
