package apply

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/rangekit/rangekit/internal/base"
	"github.com/rangekit/rangekit/internal/testing/disktest"
	"github.com/rangekit/rangekit/internal/wire"
	"github.com/rangekit/rangekit/rangedesc"
)

func letter(i int) []byte { return []byte{byte('a' + i)} }

// filled returns a range of up to 60 keys of uneven sizes, each a letter and a
// digit. Some have receipts.
func filled(t *testing.T, random *rand.Rand) (b *bench, all [][]byte) {
	b = newBench(t, disktest.New(t))
	b.apply = store
	for i := range random.IntN(60) {
		key := fmt.Appendf(letter(random.IntN(26)), "%d", random.IntN(3))
		b.mustRun(commands(put(string(key), strings.Repeat("v", random.IntN(1<<random.IntN(10))), strings.Repeat("i", i%3))))
		all = append(all, key)
	}
	return b, all
}

func TestDivideIsExact(t *testing.T) {
	for seed := range uint64(20) {
		random := rand.New(rand.NewPCG(seed, 0))
		b, _ := filled(t, random)
		for range 20 {
			cuts := slices.Sorted(slices.Values(random.Perm(27)[:2+random.IntN(6)]))
			var parts []rangedesc.Span
			for i := range cuts[1:] {
				parts = append(parts, rangedesc.Span{Start: letter(cuts[i]), End: letter(cuts[i+1])})
			}
			if random.IntN(2) == 0 {
				parts[0].Start, parts[len(parts)-1].End = nil, nil
			}
			got, err := Divide(b.disk, b.stats(rangedesc.Span{Start: parts[0].Start, End: parts[len(parts)-1].End}), parts)
			disktest.Check(t, err)
			for i, part := range parts {
				if want := b.stats(part); got[i].Replicated() != want || got[i].Doubt != 0 {
					t.Fatalf("seed %d: of %v, %v got %+v, want %+v", seed, parts, part, got[i], want)
				}
			}
		}
	}
}

func TestDivideEstimatesWhatItCannotAffordToRead(t *testing.T) {
	b := newBench(t, disktest.New(t))
	b.apply = store
	value := make([]byte, 16<<10)
	for i := range 400 {
		_, _ = rand.NewChaCha8([32]byte{byte(i), byte(i >> 8)}).Read(value)
		b.mustRun(commands(put(fmt.Sprintf("%03d", i), string(value), "")))
	}
	disktest.Check(t, b.engine.FlushMemTable())
	parts := []rangedesc.Span{{End: []byte("001")}, {Start: []byte("001"), End: []byte("100")}, {Start: []byte("100")}}
	got, err := Divide(b.disk, b.Applied.Stats, parts)
	disktest.Check(t, err)
	for i, part := range parts {
		want := b.stats(part)
		near := got[i].Bytes > want.Bytes*9/10 && got[i].Bytes < want.Bytes*11/10
		if !near || !got[i].Admits(want) || got[i].Rough() != (i > 0) {
			t.Errorf("%v got %+v, and holds %+v", part, got[i], want)
		}
	}
}

func unpaced(int) error                      { return nil }
func wholeKey(key []byte) ([]byte, error)    { return key, nil }
func firstLetter(key []byte) ([]byte, error) { return key[:1], nil }

func TestMidpointIsTheMostEvenCutBetweenRecords(t *testing.T) {
	for seed := range uint64(20) {
		random := rand.New(rand.NewPCG(seed, 0))
		b, all := filled(t, random)
		for i := range 20 {
			from, record := random.IntN(20), []func([]byte) ([]byte, error){wholeKey, firstLetter}[i%2]
			span := rangedesc.Span{Start: letter(from), End: letter(from + 1 + random.IntN(12))}
			size := b.stats(span).Bytes
			skew := func(cut []byte) int64 {
				d := 2*b.stats(rangedesc.Span{Start: span.Start, End: cut}).Bytes - size
				return max(d, -d)
			}
			var cuts [][]byte
			for _, key := range all {
				if start, _ := record(key); span.Contains(key) && skew(start) < size {
					cuts = append(cuts, start)
				}
			}
			got, err := Midpoint(b.disk, span, wire.Stats{Bytes: size}, record, unpaced)
			switch {
			case len(cuts) == 0 && errors.Is(err, base.ErrUnsplittable):
			case err != nil || !slices.ContainsFunc(cuts, func(cut []byte) bool { return bytes.Equal(cut, got) }):
				t.Fatalf("seed %d: %v gave %q, %v, want one of %q", seed, span, got, err, cuts)
			case slices.ContainsFunc(cuts, func(cut []byte) bool { return skew(cut) < skew(got) }):
				t.Fatalf("seed %d: %v gave %q, which is not the most even of %q", seed, span, got, cuts)
			}
		}
	}
}

func TestMidpointGoesByReceiptsWhenTheyOutweighTheData(t *testing.T) {
	for name, c := range map[string]struct {
		withIDs []string // The keys of the writes that leave receipts.
		idBytes int
		want    string
	}{
		"light receipts":       {[]string{"x", "y"}, 1, "b"},
		"heavy receipts":       {[]string{"x", "y"}, 250, "y"},
		"keys that have zeros": {[]string{"x\x00\x00", "x\x00\x01"}, 250, "x\x00\x01"},
		"receipts of one key":  {[]string{"x", "x"}, 250, "b"},
	} {
		b := newBench(t, disktest.New(t))
		b.apply = store
		value := strings.Repeat("v", 150)
		b.mustRun(commands(put("a", value, ""), put("b", value, "")))
		for i, key := range c.withIDs {
			b.mustRun(commands(put(key, "", strings.Repeat(string(letter(i)), c.idBytes))))
		}
		got, err := Midpoint(b.disk, rangedesc.Span{}, b.stats(rangedesc.Span{}), wholeKey, unpaced)
		if string(got) != c.want || err != nil {
			t.Errorf("%s: got %q, %v, want %q", name, got, err, c.want)
		}
	}
}

func TestMidpointStopsWhenItIsToldTo(t *testing.T) {
	b := newBench(t, disktest.New(t))
	b.apply = store
	b.mustRun(commands(put("a", strings.Repeat("v", 1<<20), ""), put("b", "1", "")))
	cancelled := func(int) error { return context.Canceled }
	if _, err := Midpoint(b.disk, rangedesc.Span{}, wire.Stats{Bytes: 4}, wholeKey, cancelled); !errors.Is(err, context.Canceled) {
		t.Errorf("cancelled, it gave %v", err)
	}
	refuse := func([]byte) ([]byte, error) { return nil, base.ErrInvalidChange }
	if _, err := Midpoint(b.disk, rangedesc.Span{}, wire.Stats{Bytes: 4}, refuse, unpaced); !errors.Is(err, base.ErrInvalidChange) {
		t.Errorf("with a bad record, it gave %v", err)
	}
}
