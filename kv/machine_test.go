package kv_test

import (
	"errors"
	"testing"

	"github.com/rangekit/rangekit"
	"github.com/rangekit/rangekit/kv"
	"github.com/rangekit/rangekit/rangedesc"
)

// These are in Raft logs on disk, so they must keep their meaning.
const (
	putV        = "\xffkvCp\x00\x00\x00\x01v"
	swapVForNil = "\xffkvCc\x00\x00\x00\x09\x00\x00\x00\x01v\xff\xff\xff\xff"
	deleteKey   = "\xffkvCd\x00\x00\x00\x00"
)

const (
	getKey    = "\xffkvQg\x00\x00\x00\x00"
	laterKind = "\xffkvCz\x00\x00\x00\x02ab"
)

func request(payload string) rangekit.Request {
	return rangekit.Request{Span: rangedesc.Point([]byte("k")), Payload: []byte(payload)}
}

func TestStoredCommandsKeepTheirMeaning(t *testing.T) {
	node := start(t, 1, kv.Machine{})
	for _, step := range []struct {
		cmd  string
		want []byte
	}{{putV, []byte("v")}, {swapVForNil, nil}, {putV, []byte("v")}, {deleteKey, nil}} {
		_, err := node.Write(t.Context(), request(step.cmd))
		must(t, err)
		expect(t, kv.New(node.Client), []byte("k"), step.want)
	}
}

func TestStrayPayloadsFailAlone(t *testing.T) {
	wide := request(putV)
	wide.Span = rangedesc.Prefix([]byte("k"))
	strays := []rangekit.Request{
		wide, request("put k v"), request(`{"op":"put"}`), request("text\x00\x00\x00\x00\x00"), request(getKey), request(putV + "\n"),
		request("\xffkvCc\x00\x00\x00\x00"), request("\xffkvCc\x00\x00\x00\x04\x00\x00\x00\x09"),
	}
	for _, whole := range []string{putV, swapVForNil, laterKind} {
		for n := range len(whole) {
			strays = append(strays, request(whole[:n]))
		}
	}
	onClusters(t, func(t *testing.T, node *rangekit.Node, db *kv.Client) {
		must(t, db.Put(t.Context(), []byte("k"), []byte("kept")))
		for _, r := range strays {
			if _, err := node.Write(t.Context(), r); !errors.Is(err, kv.ErrMalformed) {
				t.Fatalf("writing %q gave %v", r.Payload, err)
			}
		}
		for _, query := range []string{"", "get k", putV, "\xffkvQz\x00\x00\x00\x00", "\xffkvQs\x00\x00\x00\x00"} {
			if _, err := node.Read(t.Context(), request(query)); !errors.Is(err, kv.ErrMalformed) {
				t.Fatalf("reading %q gave %v", query, err)
			}
		}
		expect(t, db, []byte("k"), []byte("kept"))
	})
}

func TestLaterCommandHalts(t *testing.T) {
	for _, span := range []rangedesc.Span{rangedesc.Point([]byte("k")), rangedesc.Prefix([]byte("k"))} {
		_, err := start(t, 1, kv.Machine{}).Write(t.Context(), rangekit.Request{Span: span, Payload: []byte(laterKind)})
		if !errors.Is(err, rangekit.ErrHalt) {
			t.Errorf("on %v the write gave %v", span, err)
		}
	}
}
