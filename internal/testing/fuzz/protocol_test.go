package fuzz_test

import (
	"errors"
	"testing"

	"go.etcd.io/raft/v3/raftpb"

	"github.com/rangekit/rangekit/internal/base"
	"github.com/rangekit/rangekit/internal/storage/apply"
	"github.com/rangekit/rangekit/internal/storage/keys"
	"github.com/rangekit/rangekit/internal/testing/disktest"
	"github.com/rangekit/rangekit/internal/wire"
)

// applyOver applies cmd to a range whose disk has one key.
func applyOver(t *testing.T, key, value []byte, cmd wire.Command) (apply.Result, error) {
	d := disktest.New(t)
	b := d.Batch()
	b.Put(key, value)
	disktest.Check(t, d.Write(b, false))
	r := apply.NewRange(d, new(apply.Memory), descriptor(1, "", "m"), false, wire.Applied{})
	results := make([]apply.Result, 1)
	entry := &raftpb.Entry{Data: wire.Encode(&wire.Entry{Commands: []wire.Command{cmd}})}
	_, _, err := apply.New(machine{}).Run(r, []*raftpb.Entry{entry}, func(int) []apply.Result { return results })
	return results[0], err
}

func TestWriteThatIsRepeatedAcrossAnUpgradeGetsItsFirstResult(t *testing.T) {
	for _, c := range []struct{ first, second string }{{"", "digest"}, {"digest", ""}} {
		cmd := wire.Command{Start: []byte("a"), End: []byte("b"), ID: []byte("id"), Digest: []byte(c.second)}
		receipt := wire.Encode(&wire.Receipt{Value: []byte("first"), Digest: []byte(c.first)})
		if got, err := applyOver(t, keys.Receipt(cmd.Start, cmd.ID), receipt, cmd); err != nil || got.Err != nil || string(got.Value) != "first" {
			t.Errorf("with the digests %q, it gave %+v, %v", c, got, err)
		}
	}
}

func TestReceiptOfALaterVersionHaltsTheReplica(t *testing.T) {
	cmd := wire.Command{Start: []byte("a"), End: []byte("b"), ID: []byte("id")}
	if _, err := applyOver(t, keys.Receipt(cmd.Start, cmd.ID), []byte("\xf8\x01\x01"), cmd); !errors.Is(err, base.ErrHalt) {
		t.Errorf("got %v", err)
	}
}

func TestUpgradeToALaterProtocolHaltsTheReplica(t *testing.T) {
	cmd := wire.Command{Record: &wire.RecordChange{Upgrade: &wire.Upgrade{Protocol: wire.NewestProtocol + 1, Machine: "m"}}}
	if _, err := applyOver(t, keys.Record.Of(1), wire.Encode(&wire.Record{Version: 1}), cmd); !errors.Is(err, base.ErrHalt) {
		t.Errorf("got %v", err)
	}
}
