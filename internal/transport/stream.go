package transport

import (
	"google.golang.org/grpc/mem"

	"github.com/rangekit/rangekit/internal/wire"
)

// rawStream is what gRPC's client and server streams share.
type rawStream interface {
	SendMsg(m any) error
	RecvMsg(m any) error
}

// grpcStream is a wire.Stream, and on the snapshot lane a wire.Recycler: without
// that, a large move would leave its whole size behind as garbage, twice.
type grpcStream struct {
	raw     rawStream
	end     func()
	buffers mem.BufferPool // Nil on the other lanes, whose frames are kept.
}

// pooledFrom is the size from which a frame's memory is worth reusing.
const pooledFrom = 64 << 10

func newBuffers() mem.BufferPool { return mem.NewTieredBufferPool(wire.ChunkBytes, 8*wire.ChunkBytes) }

func newStream(raw rawStream, end func(), lane Lane, buffers mem.BufferPool) grpcStream {
	if lane != SnapshotLane {
		buffers = nil
	}
	return grpcStream{raw, end, buffers}
}

// frame is a message as frameCodec takes it.
type frame struct {
	data    []byte
	buffers mem.BufferPool
}

func (s grpcStream) Send(data []byte) error { return explain(s.raw.SendMsg(&frame{data, s.buffers})) }

func (s grpcStream) Recv() ([]byte, error) {
	f := frame{buffers: s.buffers}
	err := s.raw.RecvMsg(&f)
	return f.data, explain(err)
}

func (s grpcStream) Close() { s.end() }

func (s grpcStream) Spare(n int) []byte { return spare(s.buffers, n) }

func (s grpcStream) Recycle(data []byte) {
	if s.buffers != nil && cap(data) >= pooledFrom {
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
	if f.buffers == nil || cap(f.data) < pooledFrom {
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
