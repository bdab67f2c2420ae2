package block

import (
	"fmt"
	"strings"
	"testing"

	"github.com/klauspost/compress/s2"
)

func TestSealedBlockComesBackWhole(t *testing.T) {
	var in, out Block
	in.Add(nil, []byte("first"))
	in.Add([]byte("k"), nil)
	if err := out.Unseal(in.Seal()); err != nil {
		t.Fatal(err)
	}
	got := fmt.Sprint(out.Count(), out.Bytes(), out.Span())
	for key, value := range out.All() {
		got += fmt.Sprintf(" %q=%q", key, value)
	}
	if want := `2 6 [min, "k\x00") ""="first" "k"=""`; got != want {
		t.Errorf("got %s, want %s", got, want)
	}
}

func TestUnsealTrustsNothing(t *testing.T) {
	sealed := func(data string) []byte { return s2.Encode(nil, []byte(data)) }
	for cause, bad := range map[string][]byte{
		"no valid length":     {0xff, 0xff, 0xff, 0x7f},
		"does not decompress": sealed("\x01\x01ab")[:3],
		"middle of a pair":    sealed("\x01\xff\xff\xff\xff\xff\xff\xff\xff\xff\x01a"),
		"not in key order":    sealed("\x01\x00b\x01\x00a"),
		"comes twice":         sealed("\x00\x00\x00\x00"),
		"the key has 8193":    sealed("\x81\x40\x00" + strings.Repeat("k", 8193)),
	} {
		if err := new(Block).Unseal(bad); err == nil || !strings.Contains(err.Error(), cause) {
			t.Errorf("got %v, want %q", err, cause)
		}
	}
}
