package raftgroup

import (
	"bytes"
	"context"
	"io"
	"time"

	"github.com/cockroachdb/errors"

	"github.com/rangekit/rangekit/rangedesc"
	"github.com/rangekit/rangekit/replica"
)

// sendTimeout bounds one call of Transport.Send.
const sendTimeout = 5 * time.Second

// Transport is a store's network, as a [Host] uses it. Its methods are called
// concurrently, and must return once ctx ends. It must let in only the cluster's own
// stores: a Host checks that what it receives is well formed, and then believes it.
type Transport interface {
	// Send passes each message to Host.Receive on a store. It may block, which delays only
	// the messages for that store. It may lose, repeat or reorder them. They may come
	// to 64 MiB, and ctx ends after five seconds.
	Send(ctx context.Context, to rangedesc.StoreID, messages [][]byte)
	// SendSnapshot passes the stream to Host.ReceiveSnapshot on a store. It returns nil
	// only if that did, which may be before the stream has been read to its end.
	SendSnapshot(ctx context.Context, to rangedesc.StoreID, stream io.Reader) error
	// Store says at once what is known of a store, this one included, or false if it
	// does not exist.
	Store(id rangedesc.StoreID) (replica.Store, bool)
}

// Receive takes a message that another store's Host sent. It does not wait, and does
// not keep message. An error says why the message was dropped, and calls for no action.
func (h *Host) Receive(message []byte) error {
	m := new(Message)
	if err := m.Unmarshal(bytes.Clone(message)); err != nil {
		return errors.Wrap(err, "malformed message")
	}
	if err := m.Validate(); err != nil {
		return errors.Wrap(err, "malformed message")
	}
	if err := h.checkRecipient(m.To); err != nil {
		return err
	}
	find := h.worker
	if m.Introduces() {
		find = h.ensureWorker
	}
	w, err := find(m.Range)
	if err != nil {
		return err
	}
	if !w.inbox.push(m, len(message)) {
		return errors.Newf("%w: %v or its store has too many messages waiting", replica.ErrBusy, m.Range)
	}
	w.unpark()
	return nil
}

func (h *Host) checkRecipient(to rangedesc.Replica) error {
	if to.StoreID != h.config.Store {
		return errors.Newf("it is for %v, and this is %v", to.StoreID, h.config.Store)
	}
	return nil
}

// send queues a message for its store. It drops the message if too many are waiting, or
// if there is no such store.
func (h *Host) send(m *Message) {
	to := m.To.StoreID
	_, exists := h.config.Transport.Store(to)
	message, err := m.Marshal()
	if !exists || err != nil {
		return
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.closed {
		return
	}
	if h.outboxes[to] == nil {
		h.outboxes[to] = newQueue[[]byte]()
		h.goroutines.Go(func() { h.deliver(to) })
	}
	h.outboxes[to].push(message, len(message))
}

// deliver is the goroutine of a store's outbox. Both last until that is empty.
func (h *Host) deliver(to rangedesc.StoreID) {
	for messages := h.takeOutbox(to); len(messages) > 0; messages = h.takeOutbox(to) {
		ctx, cancel := context.WithTimeout(h.life, sendTimeout)
		h.config.Transport.Send(ctx, to, messages)
		cancel()
	}
}

func (h *Host) takeOutbox(to rangedesc.StoreID) [][]byte {
	h.mu.Lock()
	defer h.mu.Unlock()
	messages := h.outboxes[to].take()
	if len(messages) == 0 || h.closed {
		delete(h.outboxes, to)
		return nil
	}
	return messages
}
