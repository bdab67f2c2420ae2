// Package jobqueue is a small service on rangekit: a queue whose workers wait on a watch, and whose
// leases expire through Options.Lead. Each job is done at least once.
//
// A job is one key. Its value is the time at which its lease ends, and then its text. A free job has
// the time since which it is free, negated. A watch yields only values that differ, so a job that is free
// again must not look as it did before.
package jobqueue

import (
	"context"
	"encoding/binary"
	"errors"
	"time"

	"github.com/rangekit/rangekit"
	"github.com/rangekit/rangekit/kv"
	"github.com/rangekit/rangekit/rangedesc"
)

const prefix, leaseBytes = "job/", 8

func jobs() rangedesc.Span { return rangedesc.Prefix([]byte(prefix)) }

func encode(leaseEnd int64, text []byte) []byte {
	return append(binary.BigEndian.AppendUint64(nil, uint64(leaseEnd)), text...)
}

func decode(value []byte) (leaseEnd int64, text []byte) {
	return int64(binary.BigEndian.Uint64(value)), value[leaseBytes:]
}

// Queue is for any goroutine, on a node or with a dialled client.
type Queue struct {
	DB    *kv.Client
	Lease time.Duration // How long a worker has for a job.
}

// Add adds jobs, by name.
func (q Queue) Add(ctx context.Context, texts map[string]string) error {
	var changes []kv.Change
	now := time.Now().UnixNano()
	for name, text := range texts {
		changes = append(changes, kv.Change{Key: []byte(prefix + name), Value: encode(-now, []byte(text))})
	}
	return q.DB.Batch(ctx, changes...)
}

// Depth returns about how many jobs are not done. It asks the nearest replicas, and needs no quorum.
func (q Queue) Depth(ctx context.Context) (int64, error) {
	return q.DB.From(rangekit.FromNearestStale).Count(ctx, jobs())
}

// Work does jobs until ctx ends or the cluster fails it. A job for which do returns false is
// given to a worker again when its lease ends.
func (q Queue) Work(ctx context.Context, do func(text string) (done bool)) error {
	for job, err := range q.DB.Watch(ctx, jobs()) {
		if err == nil && !job.Delete {
			err = q.try(ctx, job, do)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// try does a job, if it is free and no other worker takes it first.
func (q Queue) try(ctx context.Context, job kv.Change, do func(string) bool) error {
	leaseEnd, text := decode(job.Value)
	if leaseEnd > 0 {
		return nil
	}
	leased := encode(time.Now().Add(q.Lease).UnixNano(), text)
	taken, err := q.DB.CompareAndSwap(ctx, job.Key, job.Value, leased)
	if !taken || !do(string(text)) {
		return err
	}
	_, err = q.DB.CompareAndSwap(ctx, job.Key, leased, nil) // If the lease has ended, the job stays.
	return err
}

// Expire ends the leases in one range, for as long as this node leads it. Call it from Options.Lead.
func (q Queue) Expire(ctx context.Context, l rangekit.Leadership) {
	mine, db := jobs().Intersect(l.Desc.Span), q.DB.Fenced(l.Fence)
	for tick := time.Tick(q.Lease / 2); !mine.IsEmpty(); {
		select {
		case <-tick:
		case <-ctx.Done():
			return
		}
		if err := expire(ctx, db, mine); errors.Is(err, rangekit.ErrFenced) {
			return // Another node leads. After any other error, the next tick tries again.
		}
	}
}

func expire(ctx context.Context, db *kv.Client, span rangedesc.Span) error {
	for job, err := range db.Scan(ctx, span, 0) {
		if err != nil {
			return err
		}
		leaseEnd, text := decode(job.Value)
		if leaseEnd <= 0 || leaseEnd > time.Now().UnixNano() {
			continue
		}
		if _, err := db.CompareAndSwap(ctx, job.Key, job.Value, encode(-leaseEnd, text)); err != nil {
			return err
		}
	}
	return nil
}
