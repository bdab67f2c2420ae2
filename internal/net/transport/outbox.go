package transport

import (
	"context"
	"runtime"
	"sync"
	"sync/atomic"

	"github.com/rangekit/rangekit/internal/base"
	"github.com/rangekit/rangekit/internal/wire"
)

const (
	frameBytes  = 1 << 20  // A frame takes no more messages once it is this large.
	outboxBytes = 96 << 20 // Nor does an outbox.
	// With more calls than this under way, the sender yields before it takes a frame.
	yieldAboveCalls = 8
)

// outbox gathers messages into frames while a stream is busy. Any goroutine may add
// to it, and one at a time runs pump.
type outbox struct {
	bell    base.Bell    // Wakes pump.
	drained base.Signal  // Raised each time that pump has emptied the outbox.
	calls   atomic.Int32 // Under way on its stream, as of the last to start.

	// mu guards the fields below.
	mu       sync.Mutex
	frames   [][]byte      // Only the last still takes messages.
	bytes    int           // The sum of the frames' lengths.
	sizeHint int           // The capacity for a new frame: a moving average of their sizes.
	memory   wire.Recycler // Of the last stream, if it has any.
}

func newOutbox() *outbox { return &outbox{bell: base.NewBell()} }

// add encodes m into the next frame, unless the outbox is full. The caller
// rings the bell.
func (o *outbox) add(field int, m wire.Message) bool {
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.bytes >= outboxBytes {
		return false
	}
	if n := len(o.frames); n == 0 || len(o.frames[n-1]) >= frameBytes {
		o.frames = append(o.frames, nil)
	}
	frame := &o.frames[len(o.frames)-1]
	size := m.Size()
	o.bytes -= len(*frame)
	*frame = wire.AppendField(o.grow(*frame, size+wire.FieldHeaderBytes), field, m, size)
	o.bytes += len(*frame)
	return true
}

// grow returns frame with room for n more bytes. The caller holds mu.
func (o *outbox) grow(frame []byte, n int) []byte {
	if cap(frame)-len(frame) >= n {
		return frame
	}
	size := max(len(frame)+n, 2*len(frame), o.sizeHint)
	if o.memory == nil {
		return append(make([]byte, 0, size), frame...)
	}
	defer o.memory.Recycle(frame)
	return append(o.memory.Spare(max(size, pooledFrom)), frame...)
}

// take empties the outbox. It keeps spare for the next frames.
func (o *outbox) take(spare [][]byte) [][]byte {
	clear(spare)
	o.mu.Lock()
	defer o.mu.Unlock()
	frames := o.frames
	if len(frames) > 0 {
		o.sizeHint = min((o.sizeHint+len(frames[0]))/2+64, 64<<10)
	}
	o.frames, o.bytes = spare[:0], 0
	return frames
}

// pump sends the outbox's frames until the stream fails, or stop is closed and
// all that came before is sent.
func (o *outbox) pump(stream wire.Stream, stop <-chan struct{}) error {
	o.mu.Lock()
	o.memory, _ = stream.(wire.Recycler)
	o.mu.Unlock()
	var frames [][]byte
	for stopped := false; !stopped; {
		select {
		case <-o.bell:
		case <-stop:
			stopped = true
		}
		if o.calls.Load() > yieldAboveCalls {
			// Other calls are about to add their messages, and can share the frame. That
			// is worth about a third of the throughput of a dialled client's small reads.
			runtime.Gosched()
		}
		frames = o.take(frames)
		o.drained.Raise()
		for _, frame := range frames {
			if err := stream.Send(frame); err != nil {
				return err
			}
		}
	}
	return nil
}

// post is add for a message that should go at once. It reports whether there was room.
func (o *outbox) post(field int, m wire.Message) bool {
	added := o.add(field, m)
	if added {
		o.bell.Ring()
	}
	return added
}

// put is post for a message that must not be dropped. It waits for room.
func (o *outbox) put(ctx context.Context, field int, m wire.Message) error {
	for {
		posted := o.post(field, m)
		if posted {
			return nil
		}
		drained := o.drained.Next()
		o.bell.Ring()
		select {
		case <-drained:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}
