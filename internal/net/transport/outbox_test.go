package transport

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"

	"github.com/rangekit/rangekit/internal/wire"
)

func TestOutboxJoinsMessagesInOrderAndSendsAllBeforeItStops(t *testing.T) {
	const messages = 250
	o, payload := newOutbox(), make([]byte, frameBytes/100)
	for i := range uint64(messages) {
		o.add(wire.FieldRequest, &wire.Request{Call: i, Payload: payload})
	}
	near, far := newPipe()
	stop := make(chan struct{})
	close(stop)
	if err := o.pump(near, stop); err != nil {
		t.Fatal(err)
	}
	near.Close()
	var frames, next uint64
	for frame := new(wire.CallFrame); wire.Receive(far, frame) == nil; frame = new(wire.CallFrame) {
		frames++
		for _, req := range frame.Requests {
			if req.Call != next {
				t.Fatalf("got message %d, want %d", req.Call, next)
			}
			next++
		}
	}
	if frames != 3 || next != messages {
		t.Errorf("got %d messages in %d frames, want %d in 3", next, frames, messages)
	}
}

func TestFullOutboxDropsOrWaits(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		o, m := newOutbox(), &wire.Request{Payload: make([]byte, frameBytes)}
		for n := 0; o.add(wire.FieldRequest, m); n++ {
			if n == outboxBytes/frameBytes {
				t.Fatal("the outbox has no bound")
			}
		}
		ctx, cancel := context.WithCancel(t.Context())
		cancel()
		if err := o.put(ctx, wire.FieldRequest, m); !errors.Is(err, context.Canceled) {
			t.Fatalf("got %v from a full outbox", err)
		}
		put := make(chan error, 1)
		go func() { put <- o.put(t.Context(), wire.FieldRequest, m) }()
		if synctest.Wait(); len(put) > 0 {
			t.Fatal("put did not wait for room")
		}
		near, _ := newPipe()
		near.Close()
		if err := o.pump(near, nil); !errors.Is(err, errPipeClosed) {
			t.Errorf("got %v from pumping into a closed stream", err)
		}
		if err := <-put; err != nil || len(o.take(nil)) != 1 {
			t.Errorf("the message did not go in once there was room: %v", err)
		}
	})
}
