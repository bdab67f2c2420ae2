package statuspage

import (
	"cmp"
	"slices"

	"github.com/rangekit/rangekit/internal/diagnosis"
	"github.com/rangekit/rangekit/rangedesc"
)

// mark is a replica in the picture. Its sign tells its role without colour.
type mark struct{ Sign, Role, Class string }

// legend has a mark for each rangedesc.ReplicaType, in order, and then two more.
func legend() []mark {
	return []mark{
		{"●", "voter", "voter"}, {"○", "non-voter", "voter"}, {"L", "learner", "moving"}, {"+", "incoming voter (joint)", "moving"},
		{"−", "outgoing voter (joint)", "moving"}, {"↓", "becoming a non-voter (joint)", "moving"},
		{"★", "leader", "leader"}, {"■", "halted", "stopped"},
	}
}

// marks returns what the picture shows for a range on a store.
func marks(r *diagnosis.Range, store rangedesc.StoreID) (marks []mark) {
	replica, there := r.Desc.OnStore(store)
	if !there {
		return nil
	}
	all := legend()
	if r.Leader == store {
		marks = append(marks, all[len(all)-2])
	}
	if r.Leader != store || replica.Type != rangedesc.Voter {
		marks = append(marks, all[replica.Type])
	}
	if _, stopped := r.Halted[store]; stopped {
		marks = append(marks, all[len(all)-1])
	}
	return marks
}

// Holders returns the stores of r's replicas: its leader's, and then the rest in order of ID.
func (s *survey) Holders(r *diagnosis.Range) (stores []*diagnosis.Store) {
	for _, replica := range r.Desc.Replicas {
		stores = append(stores, s.Store(replica.StoreID))
	}
	slices.SortFunc(stores, func(a, b *diagnosis.Store) int {
		return cmp.Or(oneIf(b.ID == r.Leader)-oneIf(a.ID == r.Leader), cmp.Compare(a.ID, b.ID))
	})
	return stores
}

// sign tells a state without colour.
func sign(s diagnosis.State) string {
	return [...]string{"✓", "↻", "!", "…", "▽", "‖", "■", "✕"}[s]
}

// storeLook returns the state of a range whose colour and sign a store's state is shown in.
func storeLook(s *diagnosis.Store) diagnosis.State {
	switch {
	case s.State.Failure():
		return diagnosis.Unavailable
	case s.State == diagnosis.Draining:
		return diagnosis.Changing
	default:
		return diagnosis.Healthy
	}
}
