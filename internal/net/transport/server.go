package transport

import (
	"context"
	"log/slog"
	"time"

	"github.com/cockroachdb/errors"

	"github.com/rangekit/rangekit/internal/base"
	"github.com/rangekit/rangekit/internal/errs"
	"github.com/rangekit/rangekit/internal/wire"
	"github.com/rangekit/rangekit/rangedesc"
)

// Handler is the node behind a server.
type Handler interface {
	// Raft takes a frame of this size, and must not block. peer is the greeting that
	// its stream began with, or nil for the node's own frames. An error ends the stream.
	Raft(peer *wire.Hello, frame *wire.RaftFrame, size int) error
	// Snapshot speaks the recipient's side of a stream that began with h.
	Snapshot(stream wire.Stream, h *wire.SnapshotHeader)
	// Call answers a request. Unless it is an operation, it returns once ctx ends.
	Call(ctx context.Context, req *wire.Request) (wire.Response, error)
	// RangeOf returns the range that a request is for, or zero. It must not block.
	RangeOf(req *wire.Request) rangedesc.RangeID
}

// Server accepts the streams of all lanes.
type Server struct {
	self     Identity
	handler  Handler
	listener Listener
	log      *slog.Logger

	leaving context.Context // Ends on Leave or Close.
	leave   context.CancelFunc
	callers base.Tasks // One for each call stream.
}

// Serve starts a server on listener.
func Serve(listener Listener, self Identity, handler Handler, log *slog.Logger) *Server {
	s := &Server{self: self, handler: handler, listener: listener, log: log}
	s.leaving, s.leave = context.WithCancel(context.Background())
	listener.Serve(s.accept)
	return s
}

// Leave answers the calls under way, within leaveTimeout, and tells each caller
// that the rest did not run. New call streams are turned away with ErrNodeClosing.
// Raft goes on, since the calls under way need it.
func (s *Server) Leave() {
	s.leave()
	s.callers.Close()
}

// Close ends every stream.
func (s *Server) Close() {
	s.leave()
	s.listener.Close()
}

// accept serves one stream from its greeting to its end, on the listener's goroutine for it.
func (s *Server) accept(lane Lane, stream wire.Stream, isNode bool) {
	var peer wire.Hello
	timeout := time.AfterFunc(dialTimeout, stream.Close)
	err := wire.Receive(stream, &peer)
	timeout.Stop()
	if err != nil {
		return
	}
	err = check(s.leaving, s.self, &peer, isNode)
	if err == nil && lane != CallLane && (!isNode || peer.From == 0) {
		err = errors.Newf("%w: only a node may use the %v lane", base.ErrRefused, lane)
	}
	if err != nil {
		s.log.Debug("refused a stream", "lane", lane, errs.Attr(err))
	}
	switch {
	case lane == SnapshotLane && err != nil:
		_ = stream.Send(wire.Encode(&wire.SnapshotReply{Error: wire.EncodeError(err)})) // The stream ends either way.
	case lane == SnapshotLane && peer.Newest >= compressionProtocol:
		serveSnapshot(s.handler, expandingStream{stream, memoryOf(stream)})
	case lane == SnapshotLane:
		serveSnapshot(s.handler, stream)
	case err != nil:
		_ = stream.Send(greeting(s.self, peer.From, err)) // The stream ends either way.
	case lane == CallLane:
		entered := s.callers.Enter()
		if !entered {
			// The server has left. Closing the stream in silence would look like a network
			// failure. This is not ErrRefused, which would stop the caller from trying again.
			_ = stream.Send(greeting(s.self, peer.From, base.ErrNodeClosing)) // The stream ends either way.
			return
		}
		defer s.callers.Leave()
		err = stream.Send(greeting(s.self, peer.From, nil))
		if err == nil {
			s.serveCalls(stream, isNode, peer.From != 0)
		}
	default:
		err = stream.Send(greeting(s.self, peer.From, nil))
		if err == nil {
			s.serveRaft(stream, &peer)
		}
	}
}

func (s *Server) serveRaft(stream wire.Stream, peer *wire.Hello) {
	for {
		frame, err := stream.Recv()
		if err != nil {
			return
		}
		if err := deliver(s.handler, peer, frame); err != nil {
			s.log.Warn("closed a Raft stream", "from", peer.From, errs.Attr(err))
			return
		}
	}
}

func deliver(h Handler, peer *wire.Hello, frame []byte) error {
	m, err := wire.DecodeRaftFrame(frame)
	if err != nil {
		return errors.Wrap(err, "malformed frame")
	}
	return h.Raft(peer, m, len(frame))
}

func serveSnapshot(h Handler, stream wire.Stream) {
	var header wire.SnapshotHeader
	timeout := time.AfterFunc(10*dialTimeout, stream.Close)
	frame, err := stream.Recv()
	timeout.Stop()
	if err == nil {
		err = wire.DecodeWhole(&header, frame)
	}
	if err == nil {
		h.Snapshot(stream, &header)
	} else {
		_ = stream.Send(wire.Encode(&wire.SnapshotReply{Error: wire.EncodeError(errors.Wrap(err, "malformed snapshot"))})) // It may be gone.
	}
}
