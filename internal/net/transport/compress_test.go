package transport

import (
	"bytes"
	"context"
	"encoding/binary"
	"log/slog"
	"math/rand/v2"
	"slices"
	"testing"
	"testing/synctest"

	"github.com/rangekit/rangekit/internal/wire"
	"github.com/rangekit/rangekit/rangedesc"
)

// member is one of two nodes. The second is in the locality there.
type member struct {
	anyone
	id    rangedesc.NodeID
	there string
}

func (m member) Greeting(rangedesc.NodeID) wire.Hello { return wire.Hello{From: m.id} }
func (member) Addr(rangedesc.NodeID) (string, bool)   { return "peer", true }
func (member) Lost(rangedesc.NodeID, error)           {}

func (m member) Node(id rangedesc.NodeID) (wire.NodeInfo, bool) {
	if id == 2 {
		return wire.NodeInfo{Locality: m.there}, true
	}
	return wire.NodeInfo{Locality: "region=eu"}, true
}

// echo sends back each frame of a snapshot.
type echo struct{ Handler }

func (echo) Snapshot(stream wire.Stream, _ *wire.SnapshotHeader) {
	for frame, err := stream.Recv(); err == nil; frame, err = stream.Recv() {
		_ = stream.Send(frame)
	}
}

// tap notes the size of each frame that is sent. It makes both ends seem to speak protocol.
type tap struct {
	*pipes
	protocol uint32
	lastSize int
}

func (n *tap) Connect(context.Context, string) (Conn, error) { return n, nil }

func (n *tap) Open(ctx context.Context, lane Lane) (wire.Stream, error) {
	stream, err := n.pipes.Open(ctx, lane)
	return &tapped{Stream: stream, tap: n, lane: lane}, err
}

type tapped struct {
	wire.Stream
	tap     *tap
	lane    Lane
	greeted bool
}

func (s *tapped) restate(greeting []byte) []byte {
	var hello wire.Hello
	_ = hello.Unmarshal(greeting)
	hello.Newest = s.tap.protocol
	return wire.Encode(&hello)
}

func (s *tapped) Send(frame []byte) error {
	if !s.greeted {
		s.greeted = true
		return s.Stream.Send(s.restate(frame))
	}
	s.tap.lastSize = len(frame)
	return s.Stream.Send(frame)
}

func (s *tapped) Recv() ([]byte, error) {
	frame, err := s.Stream.Recv()
	if err == nil && s.lane == RaftLane {
		frame = s.restate(frame)
	}
	return frame, err
}

func TestSnapshotsAreCompressedWhereThatGains(t *testing.T) {
	text, noise := bytes.Repeat([]byte("some text "), 1000), make([]byte, 10_000)
	_, _ = rand.NewChaCha8([32]byte{}).Read(noise) // It never fails.
	marked := append([]byte(compressedMark), noise...)
	const shorter, same, longer = -1, 0, 1
	for name, c := range map[string]struct {
		there    string
		protocol uint32
		frame    []byte
		want     int
	}{
		"to another locality":      {"region=us", 2, text, shorter},
		"within a locality":        {"region=eu", 2, text, same},
		"noise":                    {"region=us", 2, noise, same},
		"the empty frame":          {"region=us", 2, nil, same},
		"protocol 1":               {"region=us", 0, text, same},
		"a look-alike":             {"region=eu", 2, marked, longer},
		"a look-alike, protocol 1": {"region=us", 0, marked, same},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				net := &tap{pipes: new(pipes), protocol: c.protocol}
				defer Serve(net, member{id: 2}, echo{}, slog.New(slog.DiscardHandler)).Close()
				links := NewLinks(net, member{id: 1, there: c.there}, nil)
				defer links.Close()
				links.link(2)
				synctest.Wait()
				stream, err := links.Snapshot(t.Context(), 2)
				if err != nil {
					t.Fatal(err)
				}
				defer stream.Close()
				_ = stream.Send(wire.Encode(new(wire.SnapshotHeader)))
				_ = stream.Send(slices.Clone(c.frame))
				if got, err := stream.Recv(); err != nil || !bytes.Equal(got, c.frame) {
					t.Errorf("the frame did not arrive as it was sent: %v", err)
				}
				if got := min(max(net.lastSize-len(c.frame), shorter), longer); got != c.want {
					t.Errorf("%d bytes went as %d", len(c.frame), net.lastSize)
				}
			})
		})
	}
}

func TestMalformedCompressedFramesAreRefused(t *testing.T) {
	for name, block := range map[string][]byte{
		"no length": nil,
		"cut short": {100},
		"too large": binary.AppendUvarint(nil, wire.MaxFrameBytes+1),
	} {
		near, far := newPipe()
		_ = near.Send(append([]byte(compressedMark), block...))
		if _, err := (expandingStream{far, heap{}}).Recv(); err == nil {
			t.Errorf("%s: it was accepted", name)
		}
	}
}
