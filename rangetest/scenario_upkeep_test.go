package rangetest_test

import (
	"context"
	"fmt"
	"maps"
	"math"
	"regexp"
	"runtime"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/rangekit/rangekit"
	"github.com/rangekit/rangekit/kv"
	"github.com/rangekit/rangekit/rangedesc"
	"github.com/rangekit/rangekit/rangetest"
)

var upkeepCommands = commands{
	"policy": func(s *story, l *line) string {
		p := l.policy()
		return s.act(l, func(ctx context.Context) error { return s.c.Client().SetPolicy(ctx, p) })
	},
	"rule":  (*story).addRule,
	"rules": (*story).printRules,
	"wait-replicated": func(s *story, l *line) string {
		client, progress := l.client(), l.flag("progress")
		return s.call(l, func(ctx context.Context) (out string, err error) {
			err = client.WaitReplicatedWithProgress(ctx, func(done, total int) { out = fmt.Sprintf("%d of %d came right", done, total) })
			return when(progress, out), err
		})
	},
	"drain": (*story).drain,
	"undrain": func(s *story, l *line) string {
		store := l.store()
		return s.act(l, func(ctx context.Context) error { return s.c.Client().Undrain(ctx, store) })
	},
	"wipe": func(s *story, l *line) string { return fmt.Sprint(s.c.Wipe(l.store())) },
	"presplit": func(s *story, l *line) string {
		prefix, keys := l.word(), make([][]byte, l.number("keys", 10))
		for i := range keys {
			keys[i] = fmt.Appendf(nil, "%s%04d", prefix, i)
		}
		return s.act(l, func(ctx context.Context) error { return s.c.Client().Split(ctx, keys...) })
	},
	"unload": func(s *story, l *line) string {
		prefix, n := l.word(), l.number("keys", 10)
		return s.act(l, func(ctx context.Context) (err error) {
			for i := 0; i < n && err == nil; i++ {
				err = kv.New(s.c.Client()).Delete(ctx, fmt.Appendf(nil, "%s%04d", prefix, i))
			}
			return err
		})
	},
	"traffic":    (*story).traffic,
	"moves":      (*story).moves,
	"stores":     (*story).storeStates,
	"even":       (*story).even,
	"status":     (*story).tally,
	"sizes":      (*story).sizes,
	"narrowest":  (*story).narrowest,
	"goroutines": (*story).goroutines,
	"listen": func(s *story, l *line) string {
		var heard atomic.Bool
		defer s.c.DropMessages(func(rangetest.Message) bool { heard.Store(true); return false }).Release()
		time.Sleep(parsed(l, l.word(), time.ParseDuration))
		return when(!heard.Load(), "no ") + "Raft messages"
	},
}

func (l *line) policy() rangekit.Policy {
	return rangekit.Policy{
		Voters: l.number("voters", 0), NonVoters: l.number("non-voters", 0), DeadAfter: l.duration("dead-after", 0),
		MinRangeBytes: int64(l.number("min-bytes", 0)), MaxRangeBytes: int64(l.number("max-bytes", 0)),
	}
}

func (l *line) rule() rangekit.Rule {
	return rangekit.Rule{
		Span:   rangedesc.Span{Start: []byte(l.text("from", "")), End: []byte(l.text("to", ""))},
		Voters: l.number("voters", 0), NonVoters: l.number("non-voters", 0), Require: l.list("require"), PreferLeader: l.list("prefer"),
	}
}

func (s *story) addRule(l *line) string {
	rule := l.rule()
	return s.act(l, func(ctx context.Context) error {
		p, err := s.c.Client().Policy(ctx)
		if err != nil {
			return err
		}
		p.Rules = append(p.Rules, rule)
		return s.c.Client().SetPolicy(ctx, p)
	})
}

func (s *story) printRules(l *line) string {
	return s.call(l, func(ctx context.Context) (out string, err error) {
		p, err := s.c.Client().Policy(ctx)
		for _, r := range p.Rules {
			out += fmt.Sprintf("%v voters=%d require=%q prefer=%q\n", r.Span, r.Voters, r.Require, r.PreferLeader)
		}
		return out, err
	})
}

func (s *story) drain(l *line) string {
	client, progress, store := l.client(), l.flag("progress"), l.store()
	return s.call(l, func(ctx context.Context) (string, error) {
		var last int
		var out, faults string
		err := client.DrainWithProgress(ctx, store, func(done, total int) {
			faults += when(done < last || done > total, fmt.Sprintf(", after going from %d to %d of %d", last, done, total))
			last, out = done, fmt.Sprintf("%d of %d gone", done, total)
		})
		return when(progress, out) + faults, err
	})
}

// traffic writes and reads back the keys of presplit until it is cancelled. Any
// failure ends it.
func (s *story) traffic(l *line) string {
	client, prefix, n := kv.New(l.client()), l.word(), l.number("keys", 10)
	return s.act(l, func(until context.Context) error {
		var g errgroup.Group
		for i := range n {
			g.Go(func() error {
				ctx, key := context.WithoutCancel(until), fmt.Appendf(nil, "%s%04d", prefix, i)
				for round := 0; until.Err() == nil; round++ {
					want := fmt.Sprint(round)
					if err := client.Put(ctx, key, []byte(want)); err != nil {
						return err
					} else if got, _, err := client.Get(ctx, key); err != nil {
						return err
					} else if string(got) != want {
						return fmt.Errorf("%s is %q after writing %q", key, got, want)
					}
					time.Sleep(time.Duration(i+1) * moment)
				}
				return nil
			})
		}
		return g.Wait()
	})
}

// moves prints the operations that have ended since the last call, and forgets all events.
func (s *story) moves(l *line) string {
	failures, most, by := l.flag("failures"), l.number("at-most", math.MaxInt), l.list("by")
	counts := map[string]int{}
	for event, n := range s.events.take() {
		what, outcome, _ := strings.Cut(event, ": ")
		if _, reason, isOperation := strings.Cut(what, " by "); isOperation && among(by, reason) && (outcome == "ok" || failures) {
			counts[what+when(outcome != "ok", " failed")] += n
		}
	}
	if l.flag("excess") {
		maps.DeleteFunc(counts, func(_ string, n int) bool { return n <= most })
	}
	var out []string
	for _, what := range slices.Sorted(maps.Keys(counts)) {
		out = append(out, what+when(counts[what] > most, fmt.Sprintf(" %d times", counts[what])))
	}
	return strings.Join(out, "\n") + when(out == nil, "none")
}

// status first lets the stores hear of what has just been committed.
func (s *story) status(l *line) rangekit.Status {
	time.Sleep(moment)
	status, err := l.client().Status(s.over, rangedesc.Span{})
	if err != nil {
		l.fail("%v", err)
	}
	return status
}

func (s *story) storeStates(l *line) (out string) {
	status := s.status(l)
	for _, id := range l.asStores(l.words()) {
		st := status.Stores[id-1]
		out += id.String() + ":" + when(st.Live, fmt.Sprint(" replicas=", st.Replicas)) +
			when(!st.Live && !st.Dead, " silent") + when(st.Dead, " dead") + when(st.Draining, " draining") + "\n"
	}
	return out
}

func (s *story) even(l *line) string {
	status, within, leaders := s.status(l), l.number("within", 1), l.flag("leaders")
	var counts []int
	for _, id := range l.asStores(l.words()) {
		if st := status.Stores[id-1]; leaders {
			counts = append(counts, st.Leaders)
		} else {
			counts = append(counts, st.Replicas)
		}
	}
	if slices.Max(counts)-slices.Min(counts) > within {
		return fmt.Sprint("uneven: ", counts)
	}
	return "even"
}

// tally counts the ranges that look alike in Status.
func (s *story) tally(l *line) (out string) {
	status, parts, counts := s.status(l), l.words(), map[string]int{}
	for _, r := range status.Ranges {
		var words []string
		for _, part := range parts {
			words = append(words, named(l, rangeParts(r, status.Stores), part))
		}
		words = append(words, when(r.Silent, "silent"), when(r.Unavailable, "unavailable"), when(r.UnderReplicated, "under-replicated"))
		for _, id := range slices.Sorted(maps.Keys(r.Halted)) {
			words = append(words, "halted on "+id.String())
		}
		for _, id := range slices.Sorted(maps.Keys(r.Stuck)) {
			words = append(words, "stuck on "+id.String())
		}
		for _, id := range slices.Sorted(maps.Keys(r.Behind)) {
			words = append(words, "behind on "+id.String())
		}
		counts[strings.Join(slices.DeleteFunc(words, func(w string) bool { return w == "" }), ", ")]++
	}
	for _, text := range slices.Sorted(maps.Keys(counts)) {
		out += fmt.Sprintf("%d: %s%s\n", counts[text], text, when(text == "", "well"))
	}
	for _, gap := range status.Unknown {
		out += fmt.Sprintf("no answer for %v\n", gap)
	}
	return out
}

func rangeParts(r rangekit.RangeStatus, stores []rangekit.StoreInfo) map[string]string {
	at := r.Desc.Placement(0)
	parts := map[string]string{
		"span": r.Desc.Span.String(), "stores": fmt.Sprint(slices.Sorted(slices.Values(at.Voters))),
		"counts":     fmt.Sprint("voters=", len(at.Voters)) + when(len(at.NonVoters) > 0, fmt.Sprint(" non-voters=", len(at.NonVoters))),
		"localities": fmt.Sprint(localities(at.Voters, stores)), "leader": "", "led": "", "operation": "",
		"trouble": r.Trouble, "troubled": when(r.Trouble != "", "troubled"), "asleep": when(r.Asleep, "asleep"), "manual": when(r.Manual, "manual"),
	}
	if r.Leader != 0 {
		parts["leader"] = "led in " + stores[r.Leader-1].Locality
		parts["led"] = "led by " + r.Leader.String()
	}
	parts["left"] = ""
	if op := r.Operation; op != nil {
		parts["left"] = fmt.Sprint(op.Left.Round(time.Second), " left")
		parts["operation"] = op.Reason + " at " + op.Step
	}
	for _, p := range r.Snapshots {
		parts["operation"] += fmt.Sprintf(", snapshot to %v", p.To) + when(p.Total >= r.Bytes && p.Sent <= p.Total, " of known size")
	}
	return parts
}

func localities(ids []rangedesc.StoreID, stores []rangekit.StoreInfo) (all []string) {
	for _, id := range ids {
		all = append(all, stores[id-1].Locality)
	}
	slices.Sort(all)
	return all
}

func (s *story) sizes(l *line) string {
	limit, over := int64(l.number("over", 0)), 0
	for _, r := range s.status(l).Ranges {
		if r.Bytes+r.ResultBytes > limit {
			over++
		}
	}
	return fmt.Sprintf("%d over %d bytes", over, limit)
}

// narrowest looks through the ranges' histories for the fewest localities in which
// background work has left the voters of any range that had all its replicas.
func (s *story) narrowest(l *line) string {
	status, fewest := s.status(l), math.MaxInt
	for _, r := range status.Ranges {
		history, err := s.c.Client().History(s.over, r.Desc.Span.Start)
		if err != nil {
			l.fail("%v", err)
		}
		for _, record := range history {
			if record.Reason != "caller" && !record.After.Changing() && len(record.After.Replicas) >= len(r.Desc.Replicas) {
				fewest = min(fewest, len(slices.Compact(localities(record.After.Placement(0).Voters, status.Stores))))
			}
		}
	}
	return fmt.Sprint(fewest, " localities")
}

// goroutines counts those of this story's bubble, which the first stack names.
func (*story) goroutines(l *line) string {
	below, stacks := l.number("below", 0), make([]byte, 32<<20)
	stacks = stacks[:runtime.Stack(stacks, true)]
	bubble := regexp.MustCompile(`synctest bubble \d+\b`).Find(stacks)
	if bubble == nil {
		l.fail("the stacks name no bubble")
	}
	if n := len(regexp.MustCompile(string(bubble)+`\b`).FindAll(stacks, -1)); n >= below {
		return fmt.Sprint(n, " goroutines")
	}
	return fmt.Sprintf("fewer than %d goroutines", below)
}
