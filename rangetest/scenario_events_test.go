package rangetest_test

import (
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"sync"

	"github.com/rangekit/rangekit"
)

// storyEvents counts what the nodes have reported, by its description.
type storyEvents struct {
	mu     sync.Mutex
	counts map[string]int
}

var eventCommands = commands{
	"events": (*story).printEvents,
	"forget-events": func(s *story, _ *line) string {
		s.events.take()
		return ""
	},
}

func (e *storyEvents) callbacks() rangekit.Events {
	return rangekit.Events{
		Operation: func(op rangekit.OperationEvent) {
			e.add(fmt.Sprintf("%s by %s", op.Kind, op.Reason), op.Err)
		},
		Snapshot: func(snapshot rangekit.SnapshotEvent) {
			if snapshot.Sent {
				e.add(fmt.Sprint("snapshot to ", snapshot.To), snapshot.Err)
			} else if snapshot.Err == nil {
				e.add(fmt.Sprint("received from ", snapshot.From), nil)
			}
		},
	}
}

func (e *storyEvents) add(what string, err error) {
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.counts == nil {
		e.counts = map[string]int{}
	}
	e.counts[what+": "+classify(err)]++
}

func (e *storyEvents) take() map[string]int {
	e.mu.Lock()
	defer e.mu.Unlock()
	counts := e.counts
	e.counts = nil
	return counts
}

// printEvents prints the events of one kind since the last call, and forgets all.
func (s *story) printEvents(l *line) string {
	kind, bounds, counts := l.word(), l.text("times", ""), s.events.take()
	var out []string
	for _, what := range slices.Sorted(maps.Keys(counts)) {
		times := strconv.Itoa(counts[what])
		if least, most, bounded := strings.Cut(bounds, ".."); bounded &&
			counts[what] >= parsed(l, least, strconv.Atoi) && (most == "" || counts[what] <= parsed(l, most, strconv.Atoi)) {
			times = bounds
		}
		if strings.HasPrefix(what, kind+" ") {
			out = append(out, fmt.Sprintf("%s (times=%s)", what, times))
		}
	}
	return strings.Join(out, "\n") + when(out == nil, "none")
}
