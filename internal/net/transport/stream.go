package transport

import "google.golang.org/grpc/mem"

// rawStream is what gRPC's client and server streams share.
type rawStream interface {
	SendMsg(m any) error
	RecvMsg(m any) error
}

// grpcStream is a wire.Stream and a wire.Recycler. Without that, all that is sent
// would be left behind as garbage, and a large move twice over.
type grpcStream struct {
	raw     rawStream
	end     func()
	buffers mem.BufferPool
	kept    bool // The frames that it receives are never recycled.
}

// pooledFrom is the size from which a frame's memory is worth reusing.
const pooledFrom = 2 << 10

func newBuffers() mem.BufferPool {
	var sizes []int
	for size := pooledFrom; size <= 4<<20; size *= 2 {
		sizes = append(sizes, size, size+size/8) // The second is for a round payload and its header.
	}
	return mem.NewTieredBufferPool(sizes...)
}

func newStream(raw rawStream, end func(), lane Lane, buffers mem.BufferPool) grpcStream {
	return grpcStream{raw, end, buffers, lane != SnapshotLane}
}

// frame is a message as frameCodec takes it.
type frame struct {
	data    []byte
	buffers mem.BufferPool
}

func (s grpcStream) Send(data []byte) error { return explain(s.raw.SendMsg(&frame{data, s.buffers})) }

func (s grpcStream) Recv() ([]byte, error) {
	f := frame{buffers: s.buffers}
	if s.kept {
		f.buffers = nil
	}
	err := s.raw.RecvMsg(&f)
	return f.data, explain(err)
}

func (s grpcStream) Close() { s.end() }

func (s grpcStream) Spare(n int) []byte { return spare(s.buffers, n) }

func (s grpcStream) Recycle(data []byte) {
	if cap(data) >= pooledFrom {
		s.buffers.Put(&data)
	}
}

func spare(buffers mem.BufferPool, n int) []byte {
	if buffers == nil || n < pooledFrom {
		return make([]byte, 0, n)
	}
	return (*buffers.Get(n))[:0]
}

// frameCodec passes frames through. It is set for each call and server, never
// registered, since the host may have gRPC of its own.
type frameCodec struct{}

func (frameCodec) Name() string { return "rangekit" }

func (frameCodec) Marshal(v any) (mem.BufferSlice, error) {
	f := v.(*frame)
	if cap(f.data) < pooledFrom {
		return mem.BufferSlice{mem.SliceBuffer(f.data)}, nil
	}
	return mem.BufferSlice{mem.NewBuffer(&f.data, f.buffers)}, nil
}

func (frameCodec) Unmarshal(data mem.BufferSlice, v any) error {
	f := v.(*frame)
	f.data = spare(f.buffers, data.Len())[:data.Len()]
	data.CopyTo(f.data)
	return nil
}
