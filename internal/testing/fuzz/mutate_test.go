// Package fuzz_test feeds malformed input to every decoder of ours, and to what
// stands behind it. Each target has a Fuzz function, and a Test function that runs
// seeded mutations of its corpus.
package fuzz_test

import (
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	"google.golang.org/protobuf/encoding/protowire"
)

// target is a decoder under test. check gives inputs to one new instance of it, in
// a state that setting picks.
type target struct {
	corpus [][]byte
	check  func(t *testing.T, setting uint8, inputs ...[]byte)
}

func (x target) fuzz(f *testing.F) {
	for i, input := range x.corpus {
		f.Add(uint8(i), input, x.corpus[(i+1)%len(x.corpus)])
	}
	f.Fuzz(func(t *testing.T, setting uint8, first, second []byte) { x.check(t, setting, first, second) })
}

// seeded gives each of so many instances some mutations of the corpus.
func (x target) seeded(t *testing.T, instances, each int) {
	t.Parallel()
	for seed := range instances {
		random, inputs := rand.New(rand.NewPCG(uint64(seed), 0)), make([][]byte, each)
		for i := range inputs {
			inputs[i] = pick(random, x.corpus)
			for range 1 + random.IntN(3) {
				inputs[i] = mutate(random, inputs[i])
			}
		}
		if !t.Run(fmt.Sprint("seed=", seed), func(t *testing.T) { x.check(t, uint8(seed), inputs...) }) {
			return
		}
	}
}

func pick[T any](random *rand.Rand, from []T) T { return from[random.IntN(len(from))] }

func number(random *rand.Rand, old uint64) uint64 {
	return pick(random, []uint64{0, 1, old - 1, old + 1, old + 2, random.Uint64N(20), math.MaxInt32, 1 << 40, math.MaxInt64, math.MaxUint64})
}

// mutate changes one field of a protobuf message, at any depth, so that most of
// its results get past Unmarshal. Whatever is no message has a byte changed.
func mutate(random *rand.Rand, message []byte) []byte {
	var fields [][]byte
	for rest := message; len(rest) > 0; {
		_, _, n := protowire.ConsumeField(rest)
		if n < 0 {
			return damage(random, message)
		}
		fields, rest = append(fields, rest[:n]), rest[n:]
	}
	n := random.IntN(20)
	if n < 3 || len(fields) == 0 {
		added := protowire.Number(1 + random.IntN(17))
		if n == 0 {
			return protowire.AppendBytes(protowire.AppendTag(slices.Clone(message), added, protowire.BytesType), damage(random, nil))
		}
		return protowire.AppendVarint(protowire.AppendTag(slices.Clone(message), added, protowire.VarintType), number(random, 1))
	}
	i := random.IntN(len(fields))
	_, kind, size := protowire.ConsumeTag(fields[i])
	tag, value := slices.Clone(fields[i][:size]), fields[i][size:]
	switch {
	case n == 3:
		fields[i] = nil
	case n == 4:
		fields = append(fields, fields[i])
	case n > 5 && kind == protowire.VarintType:
		old, _ := protowire.ConsumeVarint(value)
		fields[i] = protowire.AppendVarint(tag, number(random, old))
	case n > 5 && kind == protowire.BytesType:
		inner, _ := protowire.ConsumeBytes(value)
		fields[i] = protowire.AppendBytes(tag, mutate(random, inner))
	default:
		fields[i] = damage(random, fields[i])
	}
	return slices.Concat(fields...)
}

func damage(random *rand.Rand, data []byte) []byte {
	data, i := slices.Clone(data), random.IntN(len(data)+1)
	switch n := random.IntN(4); {
	case n == 0:
		return data[:i]
	case n == 1 || i == len(data):
		return slices.Insert(data, i, byte(random.Uint32()))
	default:
		data[i] ^= 1 << random.IntN(8)
		return data
	}
}
