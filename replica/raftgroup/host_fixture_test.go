package raftgroup_test

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"io"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"go.etcd.io/raft/v3/raftpb"

	"github.com/rangekit/rangekit/rangedesc"
	"github.com/rangekit/rangekit/replica"
	"github.com/rangekit/rangekit/replica/raftgroup"
	"github.com/rangekit/rangekit/replica/raftgroup/grouptest"
	"github.com/rangekit/rangekit/replica/raftgroup/internal/record"
)

var errDisk = errors.New("the disk has failed")

func check(err error) {
	if err != nil {
		panic(err)
	}
}

func must[T any](v T, err error) T {
	check(err)
	return v
}

func votersOn(stores ...rangedesc.StoreID) rangedesc.Placement {
	return rangedesc.Placement{Voters: stores}
}

func wantClass(t *testing.T, err, class error) {
	t.Helper()
	if !errors.Is(err, class) || errors.Is(err, replica.ErrAmbiguous) && errors.Is(err, replica.ErrNotLeader) {
		t.Errorf("got %v, want %v", err, class)
	}
}

// disk is a storage whose calls for range 1 can be held or failed.
type disk struct {
	grouptest.MemStorage
	faults     sync.Map // From a method's name to a func() error that runs before it.
	everyRange bool     // The faults strike the other ranges too.
	// stream, if set, gives each snapshot in place of the data.
	stream func(context.Context) io.ReadCloser
}

func (d *disk) on(method string, fault func() error) { d.faults.Store(method, fault) }

func (d *disk) fail(method string) { d.on(method, func() error { return errDisk }) }

// hold makes a method wait until release is called.
func (d *disk) hold(method string) (release func()) {
	gate := make(chan struct{})
	d.on(method, func() error {
		<-gate
		return nil
	})
	return sync.OnceFunc(func() { close(gate) })
}

func (d *disk) before(method string, id rangedesc.RangeID) error {
	if fault, has := d.faults.Load(method); has && (id == 1 || d.everyRange) {
		return fault.(func() error)()
	}
	return nil
}

func (d *disk) WriteLog(w raftgroup.LogWrite) error {
	if err := d.before("WriteLog", w.Range); err != nil {
		return err
	}
	return d.MemStorage.WriteLog(w)
}

func (d *disk) Apply(b raftgroup.Batch) ([][]byte, error) {
	if err := d.before("Apply", b.Desc.RangeID); err != nil {
		return nil, err
	}
	results, err := d.MemStorage.Apply(b)
	if d.before("extra result", b.Desc.RangeID) != nil {
		results = append(results, nil)
	}
	return results, err
}

func (d *disk) Snapshot(ctx context.Context, desc rangedesc.Descriptor) (io.ReadCloser, error) {
	if err := d.before("Snapshot", desc.RangeID); err != nil {
		return nil, err
	}
	if d.stream != nil {
		return d.stream(ctx), nil
	}
	return d.MemStorage.Snapshot(ctx, desc)
}

func (d *disk) Restore(desc rangedesc.Descriptor, record []byte, data io.Reader) error {
	if err := d.before("Restore", desc.RangeID); err != nil {
		return err
	}
	err := d.MemStorage.Restore(desc, record, data)
	if d.before("hide error", desc.RangeID) != nil {
		return nil
	}
	return err
}

func (d *disk) Delete(desc rangedesc.Descriptor) error {
	if err := d.before("Delete", desc.RangeID); err != nil {
		return err
	}
	return d.MemStorage.Delete(desc)
}

// alterRecords rewrites range 1's records, while no Host is open.
func (d *disk) alterRecords(alter func(*raftgroup.Records)) {
	records := must(d.Load())[1]
	alter(&records)
	check(d.WriteLog(raftgroup.LogWrite{Range: 1, Record: records.Log}))
	must(d.Apply(raftgroup.Batch{Desc: descriptor(), Record: records.Data, Sync: true}))
}

// data returns range 1's commands, end to end.
func (d *disk) data() string { return string(bytes.Join(d.Commands(1), nil)) }

// cluster has four stores, and range 1 on s1, s2 and s3, led by s1.
type cluster struct {
	*grouptest.Cluster
	r     *grouptest.Range
	disks [5]disk
}

func withCluster(t *testing.T, test func(*testing.T, *cluster)) { withSnapshotLimit(t, 0, test) }

func withSnapshotLimit(t *testing.T, limit int, test func(*testing.T, *cluster)) {
	synctest.Test(t, func(t *testing.T) {
		c := new(cluster)
		c.Cluster = must(grouptest.New(grouptest.Config{
			Nodes:        []rangedesc.NodeID{1, 2, 3, 4},
			Storage:      func(id rangedesc.StoreID) (raftgroup.Storage, error) { return &c.disks[id], nil },
			Retention:    raftgroup.Retention{MinBytes: 100, MaxBytes: 100, Entries: 8},
			MaxSnapshots: limit,
		}))
		defer c.Close()
		c.r = must(c.AddRange(rangedesc.Prefix([]byte("a")), votersOn(1, 2, 3)))
		test(t, c)
	})
}

// inBackground starts work, lets it get as far as it can, and returns where its error will come.
func inBackground(work func() error) <-chan error {
	result := make(chan error, 1)
	go func() { result <- work() }()
	synctest.Wait()
	return result
}

// propose starts a command on s1.
func (c *cluster) propose(ctx context.Context, command string) <-chan error {
	return inBackground(func() error {
		_, err := c.Host(1).Propose(ctx, 1, []byte(command))
		return err
	})
}

// solo is the host of s1. The test plays the other stores, and is its Transport.
type solo struct {
	*raftgroup.Host
	disk

	mu   sync.Mutex
	sent []raftgroup.Message
	deaf rangedesc.StoreID // Sending to it blocks.
}

func withSolo(t *testing.T, test func(*testing.T, *solo)) {
	synctest.Test(t, func(t *testing.T) {
		s := new(solo)
		s.open()
		defer func() { s.Close() }()
		test(t, s)
	})
}

func (s *solo) open() {
	s.Host = must(raftgroup.Open(raftgroup.HostConfig{Store: 1, Storage: &s.disk, Transport: s, Hooks: raftgroup.Hooks{ManualElections: true}}))
	synctest.Wait()
}

// crash cuts the power, and restarts with a disk that works.
func (s *solo) crash() {
	s.Close()
	s.CutPower()
	s.faults.Clear()
	s.open()
}

func (s *solo) Send(ctx context.Context, to rangedesc.StoreID, messages [][]byte) {
	if to == s.deaf {
		<-ctx.Done()
		return
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, message := range messages {
		var m raftgroup.Message
		check(m.Unmarshal(message))
		s.sent = append(s.sent, m)
	}
}

func (s *solo) SendSnapshot(context.Context, rangedesc.StoreID, io.Reader) error {
	return errors.ErrUnsupported
}

func (s *solo) Store(id rangedesc.StoreID) (replica.Store, bool) {
	return replica.Store{Node: rangedesc.NodeID(id), Live: true}, id <= 4
}

// peer is the replica that a store has, if it was bootstrapped in order.
func peer(store rangedesc.StoreID) rangedesc.Replica {
	return rangedesc.Replica{NodeID: rangedesc.NodeID(store), StoreID: store, ReplicaID: rangedesc.ReplicaID(store)}
}

// onS1 is a replica of s1's.
func onS1(id rangedesc.ReplicaID) rangedesc.Replica {
	return rangedesc.Replica{NodeID: 1, StoreID: 1, ReplicaID: id}
}

func descriptor(replicas ...rangedesc.Replica) rangedesc.Descriptor {
	return rangedesc.Descriptor{RangeID: 1, Replicas: replicas, NextReplicaID: 6, Generation: 9}
}

// deliver gives s1 a message of range 1, and returns what it sends as a result.
func (s *solo) deliver(m raftgroup.Message) []raftgroup.Message {
	synctest.Wait()
	s.mu.Lock()
	s.sent = nil
	s.mu.Unlock()
	m.Range = 1
	check(s.Receive(must(m.Marshal())))
	synctest.Wait()
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.sent
}

// grants reports whether a replica on s1 gives its vote to a candidate that is up to date.
func (s *solo) grants(id rangedesc.ReplicaID, candidate rangedesc.StoreID, term uint64) bool {
	sent := s.deliver(raftgroup.Message{Type: int32(raftpb.MsgVote), From: peer(candidate), To: onS1(id), Term: term, LogTerm: term, Index: 1000})
	return slices.ContainsFunc(sent, func(m raftgroup.Message) bool { return m.Type == int32(raftpb.MsgVoteResp) && !m.Reject })
}

// snapshot is one from s2, in term 5, that ends at index.
func snapshot(to rangedesc.ReplicaID, index uint64) *record.Snapshot {
	return &record.Snapshot{
		From: peer(2), To: onS1(to), Term: 5, Timeout: int64(time.Minute),
		Data: record.Data{State: replica.State{Desc: descriptor(onS1(to), peer(2), peer(3))}, Last: record.EntryID{Index: index, Term: 5}},
	}
}

func streamOf(header *record.Snapshot, data string) []byte {
	var stream bytes.Buffer
	check(record.WriteStream(&stream, header, bytes.NewReader(must(json.Marshal([][]byte{[]byte(data)})))))
	return stream.Bytes()
}

func (s *solo) restore(header *record.Snapshot, data string) error {
	return s.ReceiveSnapshot(context.Background(), bytes.NewReader(streamOf(header, data)))
}

// commit has s2 commit an entry after index, on replica 1.
func (s *solo) commit(index uint64, e raftgroup.Entry) {
	e.Term = 5
	s.deliver(raftgroup.Message{
		Type: int32(raftpb.MsgApp), From: peer(2), To: onS1(1), Term: 5, LogTerm: 5, Index: index, Commit: index + 1, Entries: []raftgroup.Entry{e},
	})
}

// append has s2, as the leader of term, append commands after an entry of term 5.
func (s *solo) append(term, index uint64, commands ...string) {
	m := raftgroup.Message{Type: int32(raftpb.MsgApp), From: peer(2), To: onS1(1), Term: term, LogTerm: 5, Index: index}
	for _, command := range commands {
		m.Entries = append(m.Entries, raftgroup.Entry{Term: term, Data: []byte(command)})
	}
	s.deliver(m)
}

// failAfterRestore lets a snapshot replace the data, and not the log.
func (s *solo) failAfterRestore() {
	s.on("Restore", func() error {
		s.fail("WriteLog")
		return nil
	})
}

// prove tells replica 1 that it was removed.
func (s *solo) prove() {
	s.deliver(raftgroup.Message{From: peer(2), To: onS1(1), Proof: new(descriptor(peer(2), peer(3)))})
}

// want checks range 1's data, and whether its replica has halted.
func (s *solo) want(t *testing.T, data string, halted bool) {
	t.Helper()
	synctest.Wait()
	if trouble := s.Trouble()[1]; s.data() != data || errors.Is(trouble, replica.ErrHalt) != halted {
		t.Errorf("it has %q and the trouble %v, want %q and halted: %v", s.data(), trouble, data, halted)
	}
}
