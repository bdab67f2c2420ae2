package cluster

import (
	"testing"
	"testing/synctest"

	"github.com/rangekit/rangekit/internal/net/transport"
	"github.com/rangekit/rangekit/internal/testing/memnet"
	"github.com/rangekit/rangekit/internal/wire"
)

func TestOpenStreamSendsNothingOnceTheClusterLeavesItsProtocolBehind(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		net := memnet.New(0)
		listener, err := net.Host("old").Listen(t.Context(), "old:1")
		if err != nil {
			t.Fatal(err)
		}
		defer listener.Close()
		frames := make(chan []byte, 100)
		listener.Serve(func(_ transport.Lane, stream wire.Stream, _ bool) {
			_, _ = stream.Recv() // The greeting. An error in either call shows in the next.
			_ = stream.Send(wire.Encode(&wire.Hello{Oldest: 1, From: 2}))
			for {
				frame, err := stream.Recv()
				if err != nil {
					return
				}
				frames <- frame
			}
		})
		m := witness()
		m.Report(wire.NodeInfo{Node: 2, Incarnation: 1, Addr: "old:1"})
		links := transport.NewLinks(net.Host("new"), m, nil)
		defer links.Close()
		send := func() (arrived int) {
			links.Heartbeat(2, &wire.Heartbeat{Stamp: 1})
			pass(heartbeatEvery)
			return len(frames)
		}

		before := send()
		m.Learn(wire.Directory{Record: wire.Record{Version: 2, Protocol: 2}})
		after := send()
		if before == 0 || after != before {
			t.Errorf("%d frames arrived before the upgrade, and %d after it", before, after-before)
		}
	})
}
