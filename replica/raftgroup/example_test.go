package raftgroup_test

import (
	"bytes"
	"context"
	"fmt"
	"io"

	"github.com/rangekit/rangekit/learner"
	"github.com/rangekit/rangekit/rangedesc"
	"github.com/rangekit/rangekit/replica"
	"github.com/rangekit/rangekit/replica/raftgroup"
)

// memory is a Storage for one range, whose data is its commands end to end. It needs no
// lock, as a range's calls come one at a time. It never restarts, so it keeps no records.
type memory struct {
	log  map[uint64][]byte
	data []byte
}

func (m *memory) Load() (map[rangedesc.RangeID]raftgroup.Records, error) { return nil, nil }
func (m *memory) Entry(_ rangedesc.RangeID, i uint64) ([]byte, error)    { return m.log[i], nil }
func (m *memory) Size(rangedesc.Descriptor) int64                        { return int64(len(m.data)) }
func (m *memory) Delete(d rangedesc.Descriptor) error                    { return m.Restore(d, nil, new(bytes.Buffer)) }

func (m *memory) WriteLog(w raftgroup.LogWrite) error {
	for i, entry := range w.Entries {
		m.log[w.First+uint64(i)] = entry
	}
	for _, i := range w.Drop {
		delete(m.log, i)
	}
	return nil
}

func (m *memory) Apply(b raftgroup.Batch) (results [][]byte, err error) {
	for _, command := range b.Commands {
		m.data = append(m.data, command...)
		results = append(results, m.data)
	}
	return results, nil
}

func (m *memory) Snapshot(context.Context, rangedesc.Descriptor) (io.ReadCloser, error) {
	return io.NopCloser(bytes.NewReader(m.data)), nil // The data is only ever appended to.
}

func (m *memory) Restore(_ rangedesc.Descriptor, _ []byte, stream io.Reader) error {
	data, err := io.ReadAll(stream)
	if err == nil {
		m.data = data
	}
	return err
}

// network is a Transport between the stores s1, s2 and s3, in one process.
type network [4]*raftgroup.Host

func (n *network) Send(_ context.Context, to rangedesc.StoreID, messages [][]byte) {
	for _, message := range messages {
		_ = n[to].Receive(message) // Raft makes up for what is lost.
	}
}

func (n *network) SendSnapshot(ctx context.Context, to rangedesc.StoreID, stream io.Reader) error {
	return n[to].ReceiveSnapshot(ctx, stream)
}

func (n *network) Store(id rangedesc.StoreID) (replica.Store, bool) {
	return replica.Store{Node: rangedesc.NodeID(id), Live: true}, 1 <= id && id <= 3
}

// A whole host in memory. A range starts on s1, and moves to s2 and s3 with its data.
func ExampleHost() {
	ctx, hosts := context.Background(), new(network)
	for id := rangedesc.StoreID(1); id <= 3; id++ {
		host, err := raftgroup.Open(raftgroup.HostConfig{Store: id, Storage: &memory{log: map[uint64][]byte{}}, Transport: hosts})
		if err != nil {
			panic(err)
		}
		defer host.Close()
		hosts[id] = host
	}
	fmt.Println(hosts[1].Bootstrap(ctx, 1, rangedesc.Span{}, rangedesc.Placement{Voters: []rangedesc.StoreID{1}}))
	fmt.Println(hosts[1].Propose(ctx, 1, []byte{7}))
	fmt.Println(hosts[1].Move(ctx, hosts[1].Leading()[0], rangedesc.Placement{Voters: []rangedesc.StoreID{2, 3}}, learner.Options{}))
	fmt.Println(hosts[2].Propose(ctx, 1, []byte{8}))
	// Output:
	// <nil>
	// [7] <nil>
	// r1 [min, max) gen=5 s2 s3 <nil>
	// [7 8] <nil>
}
