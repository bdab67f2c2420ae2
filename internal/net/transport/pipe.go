package transport

import (
	"context"

	"github.com/cockroachdb/errors"

	"github.com/rangekit/rangekit/internal/wire"
)

var errPipeClosed = errors.New("the stream is closed")

// pipe is one end of a stream within the process.
type pipe struct {
	in, out chan []byte
	life    context.Context
	end     func()
}

// newPipe returns the two ends of a stream within the process. Frames that were
// sent before it closed can still be received.
func newPipe() (wire.Stream, wire.Stream) {
	there, back := make(chan []byte, 4), make(chan []byte, 4)
	life, end := context.WithCancel(context.Background())
	return &pipe{back, there, life, end}, &pipe{there, back, life, end}
}

func (p *pipe) Send(frame []byte) error {
	if p.life.Err() == nil {
		select {
		case p.out <- frame:
			return nil
		case <-p.life.Done():
		}
	}
	return errPipeClosed
}

func (p *pipe) Recv() ([]byte, error) {
	select {
	case frame := <-p.in:
		return frame, nil
	case <-p.life.Done():
	}
	select {
	case frame := <-p.in:
		return frame, nil
	default:
		return nil, errPipeClosed
	}
}

func (p *pipe) Close() { p.end() }
