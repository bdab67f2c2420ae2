package main

import (
	"bytes"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"
)

const (
	kib = 1 << 10
	mib = 1 << 20
)

// trial is a job under way, and what a workload is written in terms of.
type trial struct {
	job
	cluster
	rangekit *rangekitCluster // The same cluster, for work that rangekit does alone.
	data     *dataset
	figures  figures
}

// scale returns a count, or its stand-in for a quick run.
func (t *trial) scale(full, quick int) int {
	if t.Quick {
		return quick
	}
	return full
}

// pause returns work that only lets time pass.
func (t *trial) pause(d time.Duration) func() error {
	if t.Quick {
		d /= 20
	}
	return func() error {
		time.Sleep(d)
		return nil
	}
}

// create makes empty ranges.
func (t *trial) create(s shape) error {
	t.data = newDataset(s)
	return t.Create(t.data.starts())
}

// prepare makes empty ranges that are ready to be measured.
func (t *trial) prepare(s shape) error {
	if err := t.create(s); err != nil {
		return err
	}
	return t.Settle()
}

// fill makes ranges, and writes every key.
func (t *trial) fill(s shape) error {
	if err := t.create(s); err != nil {
		return err
	}
	return t.writeFirst(s.keys)
}

// writeFirst writes so many keys, with about 16 MiB on their way at a time.
func (t *trial) writeFirst(keys int) error {
	return each(keys, min(1024, 16*mib/t.data.valueBytes), t.write)
}

// preload makes full ranges that are ready to be measured.
func (t *trial) preload(s shape) error {
	if err := t.fill(s); err != nil {
		return err
	}
	return t.Settle()
}

// client is one goroutine's state. Those of a group share the keys out by remainder.
type client struct {
	id, of int
	buf    []byte
}

// pick returns one of the client's keys at random.
func (c *client) pick(keys int) int { return rand.IntN(keys/c.of)*c.of + c.id }

func (t *trial) write(c *client, i int) error {
	t.data.versions[i]++
	c.buf = t.data.value(c.buf, i)
	return t.Put(keyOf(i), c.buf)
}

func (t *trial) read(c *client, i int) error {
	value, err := t.Get(keyOf(i))
	if c.buf = t.data.value(c.buf, i); err == nil && !bytes.Equal(value, c.buf) {
		return fmt.Errorf("a read of key %x did not give its last value", keyOf(i))
	}
	return err
}

// request is something that a client does with a key or a range.
type request func(c *client, i int) error

// mix returns a request that is a write so many times in a hundred, and otherwise a read.
func mix(writePercent int, read, write request) request {
	return func(c *client, i int) error {
		if rand.IntN(100) < writePercent {
			return write(c, i)
		}
		return read(c, i)
	}
}

// each does every i below n, width at a time.
func each(n, width int, do request) error {
	var next atomic.Int64
	var group errgroup.Group
	for id := range min(width, n) {
		group.Go(func() error {
			c := &client{id: id, of: width}
			for i := int(next.Add(1) - 1); i < n; i = int(next.Add(1) - 1) {
				if err := do(c, i); err != nil {
					return err
				}
			}
			return nil
		})
	}
	return group.Wait()
}

// load is clients that each make one request at a time, for random keys.
type load struct {
	clients int
	do      request
	// perSecond paces them, if it is not zero. A request that is held up by the one
	// before is then timed from when it was due.
	perSecond int
	// pick chooses the key of each request, if the choice is not even among all the client's.
	pick func(*client) int
}

// peak is half reads and half writes, as fast as they are served.
func (t *trial) peak() load { return load{clients: 256, do: mix(50, t.read, t.write)} }

// paced is half reads and half writes, at a moderate rate.
func (t *trial) paced(perSecond int) load {
	return load{clients: 32, perSecond: perSecond, do: mix(50, t.read, t.write)}
}

// outcome is how a load was served.
type outcome struct {
	latencies []float64 // In milliseconds.
	perSecond float64
}

// under does work while a load runs. One request that fails is an error.
func (t *trial) under(l load, work func() error) (outcome, error) {
	var interval time.Duration
	if l.perSecond > 0 {
		interval = time.Second * time.Duration(l.clients) / time.Duration(l.perSecond)
	}
	if l.pick == nil {
		l.pick = func(c *client) int { return c.pick(t.data.keys) }
	}
	var done atomic.Bool
	var group errgroup.Group
	latencies := make([][]float64, l.clients)
	began := time.Now()
	for id := range l.clients {
		group.Go(func() error {
			c := &client{id: id, of: l.clients}
			due := began.Add(interval * time.Duration(id) / time.Duration(l.clients))
			for more := true; more; more, due = !done.Load(), due.Add(interval) {
				sent := due
				if wait := time.Until(due); wait > 0 || interval == 0 {
					time.Sleep(wait)
					sent = time.Now()
				}
				if err := l.do(c, l.pick(c)); err != nil {
					return err
				}
				latencies[id] = append(latencies[id], milliseconds(time.Since(sent)))
			}
			return nil
		})
	}
	err := work()
	done.Store(true)
	err = errors.Join(err, group.Wait())
	elapsed := time.Since(began)
	all := slices.Concat(latencies...)
	return outcome{all, float64(len(all)) / elapsed.Seconds()}, err
}
