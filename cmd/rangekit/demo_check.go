package main

import (
	"context"
	"crypto/sha256"
	"fmt"
	"strings"
	"sync"
	"sync/atomic"

	"golang.org/x/sync/errgroup"
)

const demoWriters = 8

// ledger is every write that was acknowledged, with a digest for its value. No key
// is written twice, so each one can be checked at the end.
type ledger struct {
	mu      sync.Mutex // For adding. The entries are read while nothing writes.
	entries []entry
}

type entry struct {
	key    string
	size   int
	digest [sha256.Size]byte
}

func (l *ledger) keys() []string {
	keys := make([]string, len(l.entries))
	for i, e := range l.entries {
		keys[i] = e.key
	}
	return keys
}

func (d *demo) put(ctx context.Context, key string, value []byte) error {
	if err := d.db.Put(ctx, []byte(key), value); err != nil {
		return errorf("the write of %q failed: %w", key, err)
	}
	e := entry{key, len(value), sha256.Sum256(value)}
	d.acked.mu.Lock()
	defer d.acked.mu.Unlock()
	d.acked.entries = append(d.acked.entries, e)
	return nil
}

// startWriters writes to every range in turn. stop lets the writes under way end,
// and returns the first that failed.
func (d *demo) startWriters(ctx context.Context) (stop func() error) {
	var writers errgroup.Group
	var stopped atomic.Bool
	var made atomic.Int64
	for range demoWriters {
		writers.Go(func() error {
			for {
				n := int(made.Add(1))
				key := fmt.Sprintf("%s\x00write/%d", d.starts[n%len(d.starts)], n) // No path has a zero byte.
				if err := d.put(ctx, key, randomValue()); err != nil || stopped.Load() {
					return err
				}
			}
		})
	}
	return func() error {
		stopped.Store(true)
		return writers.Wait()
	}
}

func (d *demo) readBack(ctx context.Context) (string, error) {
	var mu sync.Mutex
	var lost []string
	var err error
	p := newPool(ctx)
	for i := 0; i < len(d.acked.entries) && err == nil; i++ {
		e := d.acked.entries[i]
		err = p.start(e.size, func(ctx context.Context) error {
			value, found, err := d.db.Get(ctx, []byte(e.key))
			if err != nil {
				return errorf("the read of %q failed: %w", e.key, err)
			} else if !found || sha256.Sum256(value) != e.digest {
				mu.Lock()
				defer mu.Unlock()
				lost = append(lost, fmt.Sprintf("%q", e.key))
			}
			return nil
		})
	}
	if err = p.wait(err); len(lost) > 0 {
		const shown = 5
		err = join(err, errorf("lost or changed %s, including %s",
			count(len(lost), "acknowledged write"), strings.Join(lost[:min(shown, len(lost))], ", ")))
	}
	return fmt.Sprintf("Read back %s, and none was lost or changed", count(len(d.acked.entries), "key")), err
}
