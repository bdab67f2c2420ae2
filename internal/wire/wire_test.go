package wire

import (
	"errors"
	"testing"

	"github.com/rangekit/rangekit/internal/base"
)

func TestEveryKindHasAnAddresseeAndNoOtherDoes(t *testing.T) {
	for k := Kind(-1); k < KindAbort+3; k++ {
		known := k >= KindPing && k <= KindAbort
		err := (&Request{Kind: k, Admin: new(Admin)}).Validate()
		if (k.Addressee() != Nobody) != known || !known && !errors.Is(err, base.ErrInvalidRequest) {
			t.Errorf("kind %d is for addressee %d, and validates with %v", k, k.Addressee(), err)
		}
	}
}

func TestBounceKeepsItsTrueNameAndIsOneToProtocol1(t *testing.T) {
	const protocol1 = 1<<21 - 1
	for _, class := range []error{base.ErrOverloaded, base.ErrUnreachable, base.ErrStoreFailing, base.ErrNodeClosing} {
		sent := EncodeError(class)
		old := &Error{Classes: sent.Classes & protocol1}
		if err := sent.Err(); !errors.Is(err, class) || errors.Is(err, base.ErrNotLeader) || !errors.Is(old.Err(), base.ErrNotLeader) {
			t.Errorf("%v has the classes %b", class, sent.Classes)
		}
	}
}

func TestPolicyEditAppliesOnceAndOnlyOverWhatItRead(t *testing.T) {
	edit := func(r Record, voters int32, token, version uint64) (Record, error) {
		return r.Changed(&RecordChange{Policy: &Policy{Voters: voters}, Edit: &PolicyEdit{Token: token, Conditional: true, Version: version}})
	}
	first, _ := edit(Record{Protocol: 2}, 1, 11, 0)
	if _, err := edit(first, 2, 12, 0); !errors.Is(err, base.ErrPolicyChanged) {
		t.Errorf("an edit of the same version gave %v", err)
	}
	second, _ := edit(first, 2, 12, 1)
	if again, err := edit(second, 1, 11, 0); err != nil || again.Policy.Voters != 2 {
		t.Errorf("the first edit, sent again, gave %+v, %v", again, err)
	}
	if old, _ := (Record{}).Changed(&RecordChange{Policy: new(Policy)}); old.PolicyVersion != 0 || old.PolicyEdits != nil {
		t.Errorf("under protocol 1 the record became %+v", old)
	}
}

func TestUpgradeMindsAJoinAndALaterProtocol(t *testing.T) {
	r := Record{Stores: make([]Member, 2)}
	if _, err := r.Changed(&RecordChange{Upgrade: &Upgrade{Protocol: 2, Stores: 1}}); !errors.Is(err, base.ErrInvalidChange) {
		t.Errorf("after a join: %v", err)
	}
	if _, err := r.Changed(&RecordChange{Upgrade: &Upgrade{Protocol: NewestProtocol + 1, Stores: 2}}); !errors.Is(err, base.ErrHalt) {
		t.Errorf("to a later protocol: %v", err)
	}
}
