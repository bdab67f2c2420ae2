package rangetest_test

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/rangekit/rangekit/internal/net/transport"
	"github.com/rangekit/rangekit/internal/testing/memnet"
	"github.com/rangekit/rangekit/internal/wire"
	"github.com/rangekit/rangekit/rangetest"
	"github.com/rangekit/rangekit/replica"
	"github.com/rangekit/rangekit/replica/raftgroup"
)

var messageCommands = commands{
	"drop":        func(s *story, l *line) string { return s.catchMessages(l, true) },
	"record":      func(s *story, l *line) string { return s.catchMessages(l, false) },
	"record-txns": (*story).recordTxns,
	"replay":      (*story).replay,
	"lose-replies": func(s *story, l *line) string {
		s.newFault(l, l.name).Gate = s.c.FilterFrames(func(f *memnet.Frame) { f.Lost = f.Lost || f.To == "client" && f.Seq > 0 })
		return ""
	},
}

// among is true of anything if there is no list.
func among[T comparable](list []T, value T) bool { return list == nil || slices.Contains(list, value) }

func (s *story) catchMessages(l *line, drop bool) string {
	const mostKept = 1000
	f, id, from, to, types := s.newFault(l, l.name), l.rangeID(), l.stores("from"), l.stores("to"), l.list("type")
	rejections := l.flag("rejections")
	f.Gate = s.c.DropWhole(func(m rangetest.Message, whole *raftgroup.Message) bool {
		match := (id == 0 || m.Range == id) && among(from, m.From) && among(to, m.To) && among(types, m.Type) && (whole.Reject || !rejections)
		f.mu.Lock()
		defer f.mu.Unlock()
		if match && len(f.messages) < mostKept {
			f.messages = append(f.messages, *whole)
		}
		return match && drop
	})
	return ""
}

// recordTxns keeps the freezes and thaws that one node sends to another.
func (s *story) recordTxns(l *line) string {
	f := s.newFault(l, l.name)
	f.Gate = s.c.FilterFrames(func(frame *memnet.Frame) {
		var calls wire.CallFrame
		if frame.Lane == transport.CallLane && frame.Seq > 0 && calls.Unmarshal(frame.Data) == nil {
			f.mu.Lock()
			defer f.mu.Unlock()
			f.txns = append(f.txns, slices.DeleteFunc(calls.Requests, func(r wire.Request) bool { return r.Kind != wire.KindTxn })...)
		}
	})
	return ""
}

// replay delivers what a fault has caught, whatever else is wrong with the network.
func (s *story) replay(l *line) string {
	f := named(l, s.faults, l.word())
	f.mu.Lock()
	messages, txns := slices.Clone(f.messages), slices.Clone(f.txns)
	f.mu.Unlock()
	if len(messages)+len(txns) == 0 {
		l.fail("it has caught nothing")
	}
	for i, m := range messages {
		if to := s.c.InnerStore(m.To.StoreID); to != nil {
			to.Deliver(messages[i:i+1], m.Size())
		}
	}
	var out []string
	for _, req := range txns {
		var txn replica.Txn
		if err := txn.Unmarshal(req.Payload); err != nil {
			l.fail("%v", err)
		}
		_, err := s.c.NodeRouter(req.Store).Request(s.over, &req)
		kind := map[replica.Kind]string{replica.Freeze: "freeze", replica.Thaw: "thaw"}[txn.Kind]
		out = append(out, fmt.Sprintf("%s %v gen=%d: %s", kind, req.Admin.Range, txn.Generation, classify(err)))
	}
	time.Sleep(moment)
	return strings.Join(out, "\n")
}
