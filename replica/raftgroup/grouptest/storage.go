package grouptest

import (
	"bytes"
	"context"
	"encoding/json"
	"io"
	"slices"
	"strconv"
	"sync"

	"github.com/rangekit/rangekit/rangedesc"
	"github.com/rangekit/rangekit/replica/raftgroup"
)

// MemStorage is a raftgroup.Storage in memory. A range's data is the list of its commands,
// and a command's result is its place in that list, from one on, in decimal. The zero
// value is empty and ready.
type MemStorage struct {
	mu     sync.Mutex
	ranges map[rangedesc.RangeID]*memRange
}

type memRange struct {
	logRecord    []byte
	entries      map[uint64][]byte
	data, synced memData
}

type memData struct {
	record   []byte
	commands [][]byte
}

// with runs f on a range, under the lock.
func (s *MemStorage) with(id rangedesc.RangeID, f func(*memRange)) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.ranges == nil {
		s.ranges = map[rangedesc.RangeID]*memRange{}
	}
	if s.ranges[id] == nil {
		s.ranges[id] = &memRange{entries: map[uint64][]byte{}}
	}
	f(s.ranges[id])
}

// Commands returns a range's data.
func (s *MemStorage) Commands(id rangedesc.RangeID) (commands [][]byte) {
	s.with(id, func(r *memRange) { commands = slices.Clone(r.data.commands) })
	return commands
}

// LogLen returns how many entries a range's log has.
func (s *MemStorage) LogLen(id rangedesc.RangeID) (n int) {
	s.with(id, func(r *memRange) { n = len(r.entries) })
	return n
}

// CutPower loses every write that did not have to be durable. The store must have been killed.
func (s *MemStorage) CutPower() {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, r := range s.ranges {
		r.data = r.synced
	}
}

// Load implements raftgroup.Storage.
func (s *MemStorage) Load() (map[rangedesc.RangeID]raftgroup.Records, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	all := map[rangedesc.RangeID]raftgroup.Records{}
	for id, r := range s.ranges {
		all[id] = raftgroup.Records{Log: r.logRecord, Data: r.data.record}
	}
	return all, nil
}

// WriteLog implements raftgroup.Storage.
func (s *MemStorage) WriteLog(w raftgroup.LogWrite) error {
	s.with(w.Range, func(r *memRange) {
		r.logRecord = w.Record
		for i, entry := range w.Entries {
			r.entries[w.First+uint64(i)] = entry
		}
		for _, index := range w.Drop {
			delete(r.entries, index)
		}
	})
	return nil
}

// Entry implements raftgroup.Storage.
func (s *MemStorage) Entry(id rangedesc.RangeID, index uint64) (entry []byte, err error) {
	s.with(id, func(r *memRange) { entry = r.entries[index] })
	return entry, nil
}

// Apply implements raftgroup.Storage.
func (s *MemStorage) Apply(b raftgroup.Batch) (results [][]byte, err error) {
	s.with(b.Desc.RangeID, func(r *memRange) {
		r.data.record = b.Record
		for _, command := range b.Commands {
			r.data.commands = append(r.data.commands, command)
			results = append(results, []byte(strconv.Itoa(len(r.data.commands))))
		}
		if b.Sync {
			r.synced = r.data
		}
	})
	return results, nil
}

// Size implements raftgroup.Storage.
func (s *MemStorage) Size(desc rangedesc.Descriptor) (size int64) {
	for _, command := range s.Commands(desc.RangeID) {
		size += int64(len(command))
	}
	return size
}

// Snapshot implements raftgroup.Storage.
func (s *MemStorage) Snapshot(_ context.Context, desc rangedesc.Descriptor) (io.ReadCloser, error) {
	data, err := json.Marshal(s.Commands(desc.RangeID))
	return io.NopCloser(bytes.NewReader(data)), err
}

// Restore implements raftgroup.Storage.
func (s *MemStorage) Restore(desc rangedesc.Descriptor, record []byte, data io.Reader) error {
	restored := memData{record: record}
	encoded, err := io.ReadAll(data)
	if err != nil {
		return err
	}
	if err := json.Unmarshal(encoded, &restored.commands); err != nil {
		return err
	}
	s.replace(desc.RangeID, restored)
	return nil
}

// Delete implements raftgroup.Storage.
func (s *MemStorage) Delete(desc rangedesc.Descriptor) error {
	s.replace(desc.RangeID, memData{})
	return nil
}

func (s *MemStorage) replace(id rangedesc.RangeID, data memData) {
	s.with(id, func(r *memRange) { r.data, r.synced = data, data })
}
