package main

import (
	"bytes"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"sync"
)

// etcdWorkloads have a process for each node, and a dialled client in a fourth.
func etcdWorkloads() (all []workload) {
	for _, m := range []struct {
		writePercent int
		expected     float64
	}{{0, 7.7e3}, {5, 0}, {50, 3.9e3}} {
		title := fmt.Sprintf("Dialled, three processes, 100,000 Zipfian keys of 1 KiB, 64 clients, %d%% writes", m.writePercent)
		all = append(all, workload{
			name: fmt.Sprint("zipfian-", m.writePercent), hosts: 3, processes: true, run: serveZipfian(m.writePercent),
			rows: []row{
				{figure: "rate", title: title, unit: perSecond, times: 5, expected: [2]float64{m.expected, m.expected}},
				{figure: "p99", title: "The same, p99", unit: millis},
			},
		})
	}
	return inGroup("etcd", append(all, watchWorkloads()...))
}

func serveZipfian(writePercent int) func(*trial) error {
	return func(t *trial) error {
		if err := t.preloadLarge(shape{ranges: 1, keys: 100_000, valueBytes: kib}); err != nil {
			return err
		}
		_ = t.pause(window)() // For the servers' compactions, which awaitCalm cannot see. A pause cannot fail.
		shared := shareKeys(t)
		l := load{clients: 64, do: mix(writePercent, shared.read, shared.write), pick: zipfian(t.data.keys)}
		if err := t.serve(l, 3*window); err != nil {
			return err
		}
		return each(t.data.keys, l.clients, shared.resolve)
	}
}

// zipfian picks among all keys with YCSB's skew, which is less than rand.Zipf can give.
// The popular keys are spread over the key space.
func zipfian(keys int) func(*client) int {
	const exponent = 0.99
	cumulative, total := make([]float64, keys), 0.0
	for rank := range keys {
		total += math.Pow(float64(rank+1), -exponent)
		cumulative[rank] = total
	}
	byRank := rand.New(rand.NewPCG(0, 0)).Perm(keys)
	return func(*client) int {
		rank, _ := slices.BinarySearch(cumulative, rand.Float64()*total)
		return byRank[rank]
	}
}

// sharedKeys lets many clients use one key at once, and still finds a lost or stale write.
// Writes that overlap may take effect in any order, so a read may give one of several versions.
type sharedKeys struct {
	t    *trial
	keys []sharedKey
}

// sharedKey bounds the versions that a key may have.
type sharedKey struct {
	mu sync.Mutex // Guards the rest.
	// Each version below oldest was acknowledged before some acknowledged write began.
	oldest, newest uint32
	writing        []uint32 // The versions on their way, in ascending order.
}

// begin returns a new version, and the oldest that is on its way with it.
func (k *sharedKey) begin() (version, overlapped uint32) {
	k.mu.Lock()
	defer k.mu.Unlock()
	k.newest++
	k.writing = append(k.writing, k.newest)
	return k.newest, k.writing[0]
}

// end takes what begin returned, once the write is acknowledged.
func (k *sharedKey) end(version, overlapped uint32) {
	k.mu.Lock()
	defer k.mu.Unlock()
	k.writing = slices.DeleteFunc(k.writing, func(v uint32) bool { return v == version })
	k.oldest = max(k.oldest, overlapped)
}

func (k *sharedKey) bounds() (oldest, newest uint32) {
	k.mu.Lock()
	defer k.mu.Unlock()
	return k.oldest, k.newest
}

// shareKeys takes over the trial's versions, until resolve has given each back.
func shareKeys(t *trial) *sharedKeys {
	s := &sharedKeys{t, make([]sharedKey, t.data.keys)}
	for i, version := range t.data.versions {
		s.keys[i].oldest, s.keys[i].newest = version, version
	}
	return s
}

func (s *sharedKeys) write(c *client, i int) error {
	version, overlapped := s.keys[i].begin()
	defer s.keys[i].end(version, overlapped)
	c.buf = s.t.data.valueAt(c.buf, i, version)
	return s.t.Put(keyOf(i), c.buf)
}

func (s *sharedKeys) read(c *client, i int) error {
	_, err := s.readVersion(c, i)
	return err
}

func (s *sharedKeys) readVersion(c *client, i int) (uint32, error) {
	oldest, _ := s.keys[i].bounds()
	value, err := s.t.Get(keyOf(i))
	if err != nil {
		return 0, err
	}
	_, newest := s.keys[i].bounds()
	for version := oldest; version <= newest; version++ {
		c.buf = s.t.data.valueAt(c.buf, i, version)
		if bytes.Equal(value, c.buf) {
			return version, nil
		}
	}
	return 0, fmt.Errorf("a read of key %x gave none of versions %d to %d", keyOf(i), oldest, newest)
}

// resolve tells the dataset which write of a key came last. The load must have ended.
func (s *sharedKeys) resolve(c *client, i int) (err error) {
	oldest, newest := s.keys[i].bounds()
	if oldest != newest {
		newest, err = s.readVersion(c, i)
	}
	s.t.data.versions[i] = newest
	return err
}
