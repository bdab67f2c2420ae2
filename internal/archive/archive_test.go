package archive

import (
	"bytes"
	"encoding/binary"
	"errors"
	"slices"
	"strings"
	"testing"

	"github.com/rangekit/rangekit/internal/base"
	"github.com/rangekit/rangekit/internal/block"
	"github.com/rangekit/rangekit/internal/wire"
	"github.com/rangekit/rangekit/rangedesc"
)

// parts returns an archive of a block for each key, cut after its header and after each block.
func parts(t *testing.T, keys ...string) (all [][]byte) {
	var e Encoder
	var out bytes.Buffer
	cut := func(err error) {
		if err != nil {
			t.Fatal(err)
		}
		all = append(all, slices.Clone(out.Bytes()))
		out.Reset()
	}
	cut(e.Begin(&out, &wire.ArchiveHeader{Machine: "m", Span: rangedesc.Span{End: []byte("x")}}))
	for _, key := range keys {
		var b block.Block
		b.Add([]byte(key), []byte("value"))
		cut(e.Block(&out, b.Seal()))
	}
	cut(e.End(&out))
	return all
}

func read(data []byte) (keys string, err error) {
	r, err := Open(bytes.NewReader(data))
	if err != nil {
		return "", err
	}
	err = r.Blocks(func(b *block.Block) error {
		keys += string(b.Span().Start)
		return nil
	})
	return keys, err
}

func wantRefused(t *testing.T, data []byte, cause string) {
	t.Helper()
	if keys, err := read(data); !errors.Is(err, base.ErrBadArchive) || !strings.Contains(err.Error(), cause) {
		t.Errorf("%q gave %q and %v, want %q", data, keys, err, cause)
	}
}

func TestEveryCutAndEveryFlippedBitIsRefusedAsSuch(t *testing.T) {
	whole := slices.Concat(parts(t, "a", "b")...)
	if keys, err := read(whole); keys != "ab" || err != nil {
		t.Fatal(keys, err)
	}
	wantRefused(t, nil, "empty")
	for n := 1; n < len(whole); n++ {
		wantRefused(t, whole[:n], "cut short")
	}
	for bit := range 8 * len(whole) {
		flipped := slices.Clone(whole)
		flipped[bit/8] ^= 1 << (bit % 8)
		wantRefused(t, flipped, "damaged")
	}
}

func TestWholeFramesInTheWrongPlaceAreRefused(t *testing.T) {
	p := parts(t, "a", "b")
	wantRefused(t, slices.Concat(p[0], p[1], p[3]), "checksum")
	wantRefused(t, slices.Concat(p[0], p[2], p[1], p[3]), "checksum")
	wantRefused(t, slices.Concat(slices.Concat(p...), p[0]), "follows its end mark")
	wantRefused(t, slices.Concat(parts(t, "b", "a")...), "out of order")
	wantRefused(t, slices.Concat(parts(t, "z")...), "outside its span")
}

func TestNewerFormatIsRefused(t *testing.T) {
	var out bytes.Buffer
	if err := new(Encoder).put(&out, binary.BigEndian.AppendUint32([]byte(magic), Version+1)); err != nil {
		t.Fatal(err)
	}
	wantRefused(t, out.Bytes(), "newer")
}
