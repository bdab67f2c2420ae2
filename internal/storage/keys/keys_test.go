package keys_test

import (
	"bytes"
	"cmp"
	"testing"

	"github.com/rangekit/rangekit/internal/storage/keys"
	"github.com/rangekit/rangekit/rangedesc"
)

// words returns every string of up to n of the bytes that escaping could confuse.
func words(n int) [][]byte {
	all := [][]byte{{}}
	for i := 0; len(all[i]) < n; i++ {
		for _, b := range []byte{0, 1, 2, 0xff} {
			all = append(all, append(bytes.Clone(all[i]), b))
		}
	}
	return all
}

func TestReceiptsSortByKeyAndThenByID(t *testing.T) {
	type receipt struct{ key, id, stored []byte }
	var all []receipt
	for _, key := range words(3) {
		for _, id := range words(2) {
			all = append(all, receipt{key, id, keys.Receipt(key, id)})
		}
	}
	for _, a := range all {
		for _, b := range all {
			if want := cmp.Or(bytes.Compare(a.key, b.key), bytes.Compare(a.id, b.id)); bytes.Compare(a.stored, b.stored) != want {
				t.Fatalf("%q and %q do not compare as %d", a, b, want)
			}
		}
	}
}

// A split or a merge moves no key, so a span's bounds must hold exactly its own.
func TestBoundsHoldExactlyTheKeysOfTheirSpan(t *testing.T) {
	all, ids := words(3), words(1)[1:]
	for _, start := range all {
		for _, end := range all {
			span := rangedesc.Span{Start: start, End: end}
			in := keys.In(span)
			for _, key := range all {
				data := keys.AppendData(nil, key)
				if in[1].Contains(data) != span.Contains(key) || in[0].Contains(data) || !bytes.Equal(keys.User(data), key) {
					t.Fatalf("%v has the bounds %q, which are wrong for %q", span, in, key)
				}
				for _, id := range ids {
					if receipt := keys.Receipt(key, id); in[0].Contains(receipt) != span.Contains(key) || in[1].Contains(receipt) {
						t.Fatalf("%v has the bounds %q, which are wrong for the ID %q at %q", span, in, id, key)
					}
				}
			}
		}
	}
}

func TestKeysOfAReplicaAreItsOwnAndInOrder(t *testing.T) {
	ids := []rangedesc.RangeID{1, 255, 256, 1 << 32, 1<<63 - 1}
	for _, id := range ids {
		var last []byte
		for _, n := range []uint64{0, 255, 256, 1 << 32, 1<<64 - 1} {
			key := keys.Log.At(id, n)
			if keys.RangeID(key) != id || bytes.Compare(last, key) >= 0 || !keys.Log.All().Contains(key) {
				t.Errorf("entry %d of %v has the key %x, after %x", n, id, key, last)
			}
			for _, other := range ids {
				if keys.Log.AllOf(other).Contains(key) != (other == id) {
					t.Errorf("the bounds of %v are wrong for entry %d of %v", other, n, id)
				}
			}
			last = key
		}
	}
}

func TestReceiptStartIsTheKeyWhateverZerosItOrTheIDHas(t *testing.T) {
	all := []string{"", "a", "\x00", "\x00\x00", "\x00\x01", "\x01\x00", "a\x00\x00b"}
	for _, key := range all {
		for _, id := range all {
			if got := keys.ReceiptStart(keys.Receipt([]byte(key), []byte(id))); string(got) != key {
				t.Errorf("the key %q with the ID %q came back as %q", key, id, got)
			}
		}
	}
}
