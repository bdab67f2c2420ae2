package wire

import (
	"github.com/cockroachdb/errors"
	"google.golang.org/protobuf/encoding/protowire"

	"github.com/rangekit/rangekit/replica/raftgroup"
)

// DecodeRaftFrame decodes a frame of the Raft lane. It counts the messages
// first, so that they take one allocation, and it keeps only the last heartbeat,
// where Unmarshal would merge them.
func DecodeRaftFrame(frame []byte) (*RaftFrame, error) {
	count := 0
	err := fields(frame, func(field protowire.Number, _ []byte) error {
		if field == FieldRaftMessage {
			count++
		}
		return nil
	})
	const leastMessageBytes = 12
	if err == nil && count > len(frame)/leastMessageBytes {
		err = errors.New("its messages are too short to be addressed")
	}
	if err != nil {
		return nil, err
	}
	m := &RaftFrame{Messages: make([]raftgroup.Message, 0, count)}
	return m, fields(frame, func(field protowire.Number, value []byte) error {
		switch field {
		case FieldRaftMessage:
			m.Messages = m.Messages[:len(m.Messages)+1]
			return m.Messages[len(m.Messages)-1].Unmarshal(value)
		case FieldHeartbeat:
			m.Heartbeat = new(Heartbeat)
			return m.Heartbeat.Unmarshal(value)
		default:
			return nil
		}
	})
}

// fields visits the fields of a message whose fields are all messages.
func fields(buf []byte, visit func(field protowire.Number, value []byte) error) error {
	for len(buf) > 0 {
		field, kind, n := protowire.ConsumeTag(buf)
		if n < 0 || kind != protowire.BytesType {
			return errors.New("it has a malformed tag")
		}
		value, m := protowire.ConsumeBytes(buf[n:])
		if m < 0 {
			return protowire.ParseError(m)
		}
		if err := visit(field, value); err != nil {
			return err
		}
		buf = buf[n+m:]
	}
	return nil
}
