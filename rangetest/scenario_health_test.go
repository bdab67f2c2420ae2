package rangetest_test

import (
	"context"
	"fmt"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/rangekit/rangekit"
	"github.com/rangekit/rangekit/internal/net/transport"
	"github.com/rangekit/rangekit/kv"
	"github.com/rangekit/rangekit/rangedesc"
	"github.com/rangekit/rangekit/rangetest"
)

var healthCommands = commands{
	"slow-machine": func(s *story, l *line) string {
		apply := l.duration("apply", 0)
		for _, store := range l.asStores(l.words()) {
			s.c.SlowMachine(store, apply)
		}
		return ""
	},
	"stall-apply":      stallMachine((*rangetest.Cluster).StallApply),
	"stall-query":      stallMachine((*rangetest.Cluster).StallQuery),
	"stall-free-space": gateOnStore((*rangetest.Cluster).StallFreeSpace),
	"weather": func(s *story, l *line) string {
		s.c.SetWeather(rangetest.Weather{Delay: l.duration("delay", 0), Rate: int64(l.number("rate", 0))})
		return ""
	},
	"slow-lookups": func(s *story, l *line) string {
		s.c.SlowLookups(parsed(l, l.word(), time.ParseDuration))
		return ""
	},
	"cut-client": func(s *story, l *line) string {
		s.c.CutClient(l.asStores(l.words())...)
		return ""
	},
	"sever": func(s *story, l *line) string {
		from, to := l.store(), l.store()
		if lane := l.text("lane", ""); lane != "" {
			lanes := map[string]transport.Lane{"Raft": transport.RaftLane, "Call": transport.CallLane, "Snapshot": transport.SnapshotLane}
			s.c.SeverLane(from, to, named(l, lanes, lane))
		} else {
			s.c.SeverEntries(from, to)
		}
		return ""
	},
	"flap":        (*story).flap,
	"hammer":      (*story).hammer,
	"flood":       (*story).flood,
	"watch":       (*story).watchStatus,
	"count-votes": (*story).countVotes,
}

func stallMachine(stall func(*rangetest.Cluster, rangedesc.StoreID, rangedesc.Span) *rangetest.Gate) func(*story, *line) string {
	return func(s *story, l *line) string {
		span := rangedesc.Span{Start: []byte(l.text("from", "")), End: []byte(l.text("to", ""))}
		s.newFault(l, l.name).Gate = stall(s.c, l.store(), span)
		return ""
	}
}

// flap cuts a node off and lets it back, again and again.
func (s *story) flap(l *line) string {
	store, every := l.store(), l.duration("every", 3*time.Second)
	for range l.number("times", 1) {
		s.c.Partition(store)
		time.Sleep(every)
		s.c.Heal()
		time.Sleep(every)
	}
	return ""
}

// hammer writes one key without a pause until it is cancelled. Any failure ends it.
func (s *story) hammer(l *line) string {
	client, key, writers := kv.New(l.client()), []byte(l.word()), l.number("writers", 1)
	return s.act(l, func(until context.Context) error {
		var g errgroup.Group
		for range writers {
			g.Go(func() (err error) {
				for until.Err() == nil && err == nil {
					err = client.Put(context.WithoutCancel(until), key, nil)
				}
				return err
			})
		}
		return g.Wait()
	})
}

// flood sends requests to the keys of presplit all at once, and waits for them.
func (s *story) flood(l *line) string {
	client, ids, reads := l.client(), l.flag("ids"), l.flag("reads")
	prefix, keys, each, value := l.word(), l.number("keys", 1), l.number("each", 1), make([]byte, l.number("bytes", 1))
	return s.act(l, func(ctx context.Context) error {
		var g errgroup.Group
		for i := range keys * each {
			key := fmt.Appendf(nil, "%s%04d", prefix, i%keys)
			g.Go(func() (err error) {
				switch {
				case reads:
					_, _, err = kv.New(client).Get(ctx, key)
				case ids:
					_, err = kv.New(client).CompareAndSwap(ctx, key, []byte("absent"), value)
				default:
					err = kv.New(client).Put(ctx, key, value)
				}
				return err
			})
		}
		return g.Wait()
	})
}

// watchStatus polls Status until it is cancelled, and prints the first outage that it shows.
func (s *story) watchStatus(l *line) string {
	client, every := l.client(), l.duration("every", moment)
	return s.call(l, func(until context.Context) (string, error) {
		for ; until.Err() == nil; time.Sleep(every) {
			status, err := client.Status(context.WithoutCancel(until), rangedesc.Span{})
			if outage := firstOutage(status); outage != "" || err != nil {
				return outage, err
			}
		}
		return "", nil
	})
}

func firstOutage(status rangekit.Status) string {
	for _, store := range status.Stores {
		if !store.Live {
			return fmt.Sprintf("%v was not live", store.ID)
		}
	}
	for _, r := range status.Ranges {
		if r.Unavailable {
			return fmt.Sprintf("%v was unavailable", r)
		}
	}
	if len(status.Gaps) > 0 {
		return fmt.Sprintf("there was no answer for %v", status.Gaps[0])
	}
	return ""
}

// countVotes counts the requests for pre-votes for a while.
func (s *story) countVotes(l *line) string {
	var n atomic.Int64
	most := int64(l.number("at-most", 0))
	defer s.c.DropMessages(func(m rangetest.Message) bool {
		if m.Type == "PreVote" {
			n.Add(1)
		}
		return false
	}).Release()
	time.Sleep(parsed(l, l.word(), time.ParseDuration))
	if n.Load() > most {
		return fmt.Sprint(n.Load(), " pre-votes")
	}
	return fmt.Sprintf("at most %d pre-votes", most)
}
