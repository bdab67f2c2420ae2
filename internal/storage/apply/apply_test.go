package apply

import (
	"errors"
	"fmt"
	"maps"
	"strings"
	"testing"

	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/cockroachdb/pebble/v2/vfs/errorfs"

	"github.com/rangekit/rangekit/internal/base"
	"github.com/rangekit/rangekit/internal/storage/keys"
	"github.com/rangekit/rangekit/internal/testing/disktest"
	"github.com/rangekit/rangekit/internal/wire"
	"github.com/rangekit/rangekit/rangedesc"
)

// store sets the command's first key to its payload, and returns that.
func store(rw base.ReadWriter, cmd []byte) ([]byte, error) { return cmd, rw.Set(rw.Span().Start, cmd) }

func put(key, value, id string) wire.Command {
	span := rangedesc.Point([]byte(key))
	return wire.Command{Start: span.Start, End: span.End, Payload: []byte(value), ID: []byte(id)}
}

func TestStorageErrorIsLatchedWhateverTheMachineDoes(t *testing.T) {
	get := func(r base.Reader) error { _, _, err := r.Get([]byte("k")); return err }
	scan := func(r base.Reader) error { return r.Scan(r.Span(), func(_, _ []byte) bool { return true }) }
	for name, use := range map[string]func(base.Reader) error{
		"swallows it in Get":  func(r base.Reader) error { _ = get(r); return nil },
		"swallows it in Scan": func(r base.Reader) error { _ = scan(r); return nil },
		"returns its own":     func(r base.Reader) error { _ = get(r); return errors.New("not found") },
		"panics":              func(r base.Reader) error { panic(get(r)) },
	} {
		t.Run(name, func(t *testing.T) {
			reads := &errorfs.Toggle{Injector: errorfs.ErrInjected.If(errorfs.Reads)}
			b := newBench(t, disktest.On(t, errorfs.Wrap(vfs.NewMem(), reads)))
			b.apply = store
			b.mustRun(commands(put("k", "v", "")))
			disktest.Check(t, b.engine.FlushMemTable())
			before := b.Applied.Last
			b.query = func(r base.Reader) ([]byte, error) { return nil, use(r) }
			b.apply = func(rw base.ReadWriter, _ []byte) ([]byte, error) {
				defer reads.Off() // So that nothing but the latch can notice.
				return nil, use(rw)
			}
			reads.On()
			asked := b.ask(rangedesc.Span{})
			_, ran := b.run(commands(put("k", "", "")))
			for _, err := range []error{asked, ran} {
				if _, ok := errors.AsType[*StorageError](err); !ok || b.Applied.Last != before {
					t.Errorf("got %.60v at %+v, want a storage error at %+v", err, b.Applied.Last, before)
				}
			}
		})
	}
}

func TestRunThatHaltsWritesNothing(t *testing.T) {
	b := newBench(t, disktest.New(t))
	b.apply = func(rw base.ReadWriter, cmd []byte) ([]byte, error) {
		if _, _ = store(rw, cmd); string(cmd) == "panic" {
			_ = rw.Scan(rw.Span(), func(_, _ []byte) bool { panic("in a visit") })
		} else if string(cmd) == "halt" {
			return nil, fmt.Errorf("too new: %w", base.ErrHalt)
		}
		return nil, nil
	}
	before := disktest.Dump(t, b.disk, keys.Bounds{})
	for _, cmd := range []string{"panic", "halt"} {
		_, err := b.run(commands(put("a", "1", "id"), put("b", cmd, "")))
		if err == nil || !strings.Contains(err.Error(), cmd) || b.Applied.Last.Index != 0 || !maps.Equal(disktest.Dump(t, b.disk, keys.Bounds{}), before) {
			t.Errorf("%s gave %v and left %+v", cmd, err, b.Applied)
		}
	}
	// The worker's next range must inherit none of it.
	if b.mustRun(commands(put("c", "1", ""))); b.stats(rangedesc.Span{}) != (wire.Stats{Bytes: 2}) {
		t.Errorf("the disk holds %q", disktest.Dump(t, b.disk, keys.Bounds{}))
	}
}

func TestCommandIsCheckedAgainstTheRangeAsItApplies(t *testing.T) {
	b := newBench(t, disktest.New(t))
	b.apply = store
	wide := func(payload, id string) wire.Command {
		return wire.Command{Start: []byte("a"), End: []byte("z"), Payload: []byte(payload), ID: []byte(id)}
	}
	b.mustRun(commands(wide("first", "old")))
	b.Desc.Span.End = []byte("m")
	before := b.Applied.Stats
	results := b.mustRun(commands(wide("again", "old"), wide("", "new"), wide("", ""), put("m", "", "")))
	b.Frozen = true
	results = append(results, b.mustRun(commands(wide("again", "old"), put("a", "", "")))...)
	for i, want := range []error{nil, base.ErrSpansRanges, base.ErrSpansRanges, base.ErrNotLeader, base.ErrNotLeader, base.ErrNotLeader} {
		if !errors.Is(results[i].Err, want) {
			t.Errorf("command %d gave %v, want %v", i, results[i].Err, want)
		}
	}
	if string(results[0].Value) != "first" || b.stats(rangedesc.Span{}) != before.Replicated() {
		t.Errorf("the repeat gave %q, and the disk went from %+v to %+v", results[0].Value, before, b.stats(rangedesc.Span{}))
	}
}

func TestReceiptExpiresByTheTimeOfTheSweep(t *testing.T) {
	b := newBench(t, disktest.New(t))
	b.apply = store
	write := func(payload string) string {
		return string(b.mustRun(wire.Entry{Time: 100, Commands: []wire.Command{put("k", payload, "id")}})[0].Value)
	}
	write("first")
	for _, step := range []struct {
		after  int64
		frozen bool
		want   string
	}{{-50, false, "first"}, {int64(base.IDRetention), false, "first"}, {int64(base.IDRetention) + 1, true, "first"}, {int64(base.IDRetention) + 1, false, "second"}} {
		b.Frozen = step.frozen
		b.mustRun(wire.Entry{Time: 100 + step.after, Sweep: true})
		b.Frozen = false
		if got := write("second"); got != step.want || b.Applied.Stats.Replicated() != b.stats(rangedesc.Span{}) {
			t.Errorf("after %+v the write gave %q, with %+v", step, got, b.Applied.Stats)
		}
	}
}

func TestFullRangeRefusesNewIDsAndKeepsTheOld(t *testing.T) {
	b := newBench(t, disktest.New(t))
	b.apply = store
	b.mustRun(commands(put("k", "first", "old")))
	b.Applied.Stats.ReceiptBytes = MaxReceiptBytes
	got := b.mustRun(commands(put("k", "again", "old"), put("k", "", "new"), put("k", "plain", "")))
	if string(got[0].Value) != "first" || !errors.Is(got[1].Err, base.ErrUnavailable) || string(got[2].Value) != "plain" {
		t.Errorf("got %q", got)
	}
}

func TestWriterIsUselessOnceApplyReturns(t *testing.T) {
	b := newBench(t, disktest.New(t))
	var kept base.ReadWriter
	b.apply = func(rw base.ReadWriter, _ []byte) ([]byte, error) {
		if kept == nil {
			kept = rw
			return nil, nil
		}
		return nil, kept.Set([]byte("k"), []byte("late"))
	}
	if got := b.mustRun(commands(put("k", "", ""), put("j", "", ""))); got[1].Err == nil || b.Applied.Stats.Bytes != 0 {
		t.Errorf("a late Set gave %v and left %+v", got[1].Err, b.Applied.Stats)
	}
}
