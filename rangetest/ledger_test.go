package rangetest_test

import (
	"fmt"
	"slices"
	"strings"

	"github.com/anishathalye/porcupine"

	"github.com/rangekit/rangekit"
)

// ledger is the machine of the fault tests. A write appends its payload to its
// key's value and returns what is then there, so a write that is lost, repeated
// or reordered shows in every later result.
type ledger struct{}

func (ledger) Apply(rw rangekit.ReadWriter, cmd []byte) ([]byte, error) {
	key := rw.Span().Start
	value, _, err := rw.Get(key)
	if err != nil {
		return nil, err
	}
	value = slices.Concat(value, cmd)
	return value, rw.Set(key, value)
}

func (ledger) Query(r rangekit.Reader, _ []byte) ([]byte, error) {
	value, _, err := r.Get(r.Span().Start)
	return value, err
}

// access is a read of key, or a write of token to it.
type access struct{ key, token string }

// outcome is the value that an access returned, if it is known.
type outcome struct {
	value   string
	unknown bool
}

var ledgerModel = porcupine.Model{
	Partition: func(history []porcupine.Operation) (parts [][]porcupine.Operation) {
		byKey := map[string][]porcupine.Operation{}
		for _, op := range history {
			key := op.Input.(access).key
			byKey[key] = append(byKey[key], op)
		}
		for _, part := range byKey {
			parts = append(parts, part)
		}
		return parts
	},
	Init: func() any { return "" },
	Step: func(state, input, output any) (bool, any) {
		next, out := state.(string)+input.(access).token, output.(outcome)
		return out.unknown || out.value == next, next
	},
	DescribeOperation: func(input, output any) string { return fmt.Sprintf("%+v -> %+v", input, output) },
}

// settled narrows the writes of unknown outcome by the keys' final values, which
// keeps the search small. One that is not there never applied. One that is must
// have returned the value up to itself.
func settled(history []porcupine.Operation, final map[string]string) []porcupine.Operation {
	var out []porcupine.Operation
	for _, op := range history {
		if in := op.Input.(access); op.Output.(outcome).unknown {
			before, _, applied := strings.Cut(final[in.key], in.token)
			if !applied {
				continue
			}
			op.Output = outcome{value: before + in.token}
		}
		out = append(out, op)
	}
	return out
}
