package memnet

import (
	"cmp"
	"slices"
	"time"

	"github.com/cockroachdb/errors"

	"github.com/rangekit/rangekit/internal/base"
	"github.com/rangekit/rangekit/internal/net/transport"
)

const (
	// latency is the least delay, so that virtual time passes while nodes talk.
	latency     = 100 * time.Microsecond
	windowBytes = 1 << 20 // A sender waits while this much is unread.
)

var errBroken = errors.New("the stream is closed")

// stream is one end of a stream. Its fields are guarded by net.mu.
type stream struct {
	host     *Host
	conn     *conn     // On the end that dialled.
	listener *listener // On the other.
	lane     transport.Lane
	id       int
	peer     *stream
	changed  base.Signal

	sent   int
	busyTo time.Time // When the link will have carried all that this end has sent.
	queue  []parcel  // To be received here, in order of time.
	bytes  int
	closed bool // By this end.
	broken bool // By the network.
}

type parcel struct {
	data []byte
	at   time.Time
	hold <-chan struct{}
	end  bool
}

func (s *stream) severed() bool { return cmp.Or(s.conn, s.peer.conn).severed }

func (s *stream) cutOff() bool {
	return s.severed() || s.host.dead || s.peer.host.dead || s.host.net.cut[[2]string{s.host.name, s.peer.host.name}]
}

func (s *stream) Send(data []byte) error {
	n := s.host.net
	n.mu.Lock()
	defer n.mu.Unlock()
	for !s.failed() && s.peer.bytes >= windowBytes {
		s.wait(nil, nil)
	}
	if s.failed() {
		return errBroken
	}
	f := &Frame{From: s.host.name, To: s.peer.host.name, Lane: s.lane, Stream: s.id, Reply: s.conn == nil, Seq: s.sent, Data: slices.Clone(data)}
	s.sent++
	for _, filter := range n.filters {
		filter(f)
	}
	datagram := s.lane == transport.RaftLane && f.Seq > 0
	switch luck := n.rand.Float64(); {
	case s.host.dead, f.Lost, datagram && (s.cutOff() || luck < n.weather.Drop):
	case f.Break, !datagram && luck < n.weather.Drop/10:
		s.broken, s.peer.broken = true, true
		s.changed.Raise()
		s.peer.changed.Raise()
	case datagram && n.rand.Float64() < n.weather.Duplicate:
		s.post(parcel{data: slices.Clone(f.Data)}, true)
		fallthrough
	default:
		s.post(parcel{data: f.Data, hold: f.Hold}, datagram)
	}
	return nil
}

// failed reports whether sending is of no more use.
func (s *stream) failed() bool {
	return s.closed || s.broken || s.peer.closed && !s.peer.cutOff()
}

func (s *stream) post(p parcel, overtakes bool) {
	n, to := s.host.net, s.peer
	p.at = s.transmit(len(p.data)).Add(n.delay(s.host.name, s.peer.host.name) + time.Duration(n.rand.Int64N(int64(n.weather.Jitter)+1)))
	at := len(to.queue)
	for overtakes && at > 1 && to.queue[at-1].at.After(p.at) { // The first may be the greeting.
		at--
	}
	to.queue, to.bytes = slices.Insert(to.queue, at, p), to.bytes+len(p.data)
	if at == 0 { // Otherwise the receiver already waits for an earlier parcel.
		to.changed.Raise()
	}
}

// transmit returns when the link will have carried size more bytes.
func (s *stream) transmit(size int) time.Time {
	n, now := s.host.net, time.Now()
	if n.weather.Rate == 0 {
		return now
	}
	sharers := 1
	for other := range s.host.streams {
		if other != s && other.peer.host == s.peer.host && other.busyTo.After(now) {
			sharers++
		}
	}
	if s.busyTo.Before(now) {
		s.busyTo = now
	}
	s.busyTo = s.busyTo.Add(time.Duration(float64(size*sharers) / float64(n.weather.Rate) * float64(time.Second)))
	return s.busyTo
}

// wait lets go of the lock until anything changes.
func (s *stream) wait(hold <-chan struct{}, due <-chan time.Time) {
	changed := s.changed.Next()
	s.host.net.mu.Unlock()
	defer s.host.net.mu.Lock()
	select {
	case <-changed:
	case <-hold:
	case <-due:
	}
}

func (s *stream) Recv() ([]byte, error) {
	s.host.net.mu.Lock()
	defer s.host.net.mu.Unlock()
	for !s.closed && !s.broken {
		// What a host sent before it died still arrives.
		if len(s.queue) == 0 || s.host.dead || s.severed() || s.host.net.cut[[2]string{s.peer.host.name, s.host.name}] {
			s.wait(nil, nil)
			continue
		}
		switch p := s.queue[0]; {
		case time.Now().Before(p.at):
			s.wait(nil, time.After(time.Until(p.at)))
		case held(p.hold):
			s.wait(p.hold, nil)
		case p.end:
			return nil, errBroken
		default:
			if s.bytes >= windowBytes {
				s.peer.changed.Raise()
			}
			s.queue, s.bytes = s.queue[1:], s.bytes-len(p.data)
			return p.data, nil
		}
	}
	return nil, errBroken
}

func held(hold <-chan struct{}) bool {
	select {
	case <-hold:
		return false
	default:
		return hold != nil
	}
}

func (s *stream) Close() {
	s.host.net.mu.Lock()
	defer s.host.net.mu.Unlock()
	s.close(false)
}

// close ends this end. Unless it is graceful, frames that are held are lost.
func (s *stream) close(graceful bool) {
	if s.closed {
		return
	}
	s.closed = true
	if i := slices.IndexFunc(s.peer.queue, func(p parcel) bool { return held(p.hold) }); i >= 0 && !graceful && !s.host.dead {
		s.peer.queue = s.peer.queue[:i]
	}
	if !s.host.dead {
		s.post(parcel{end: true}, false)
	}
	s.changed.Raise()
	if s.conn != nil {
		delete(s.conn.streams, s)
	}
	if s.peer.closed {
		delete(s.host.streams, s)
		delete(s.peer.host.streams, s.peer)
	}
}
