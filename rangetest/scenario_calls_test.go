package rangetest_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/rangekit/rangekit"
	"github.com/rangekit/rangekit/internal/base"
	"github.com/rangekit/rangekit/learner"
)

const (
	// moment is enough for all that needs no timer, and is less than a tick of Raft.
	moment = 20 * time.Millisecond
	// forever is past every bound that a story relies on.
	forever = 10 * time.Minute
)

// storyCall is a call to the cluster, which may still be running.
type storyCall struct {
	cancel       context.CancelFunc
	done         chan struct{}
	began, ended time.Time
	out          string
	err          error
}

var callCommands = commands{
	"wait": func(s *story, l *line) string {
		within, mentions := l.duration("within", forever), l.list("mentions")
		return s.eachCall(l, func(c *storyCall) string { return c.await(within, mentions) })
	},
	"poll": func(s *story, l *line) string {
		return s.eachCall(l, func(c *storyCall) string { return c.outcome(nil) })
	},
	"cancel": func(s *story, l *line) string {
		named(l, s.calls, l.word()).cancel()
		time.Sleep(moment)
		return ""
	},
}

// call runs work on a context with no deadline, unless the line gives a timeout.
// With as=NAME it leaves work running. Otherwise it prints work's result and error.
func (s *story) call(l *line, work func(context.Context) (string, error)) string {
	ctx, cancel := context.WithCancel(s.over)
	c := &storyCall{cancel: cancel, done: make(chan struct{}), began: time.Now()}
	name, timeout := l.text("as", ""), l.duration("timeout", 0)
	s.running.Go(func() {
		defer close(c.done)
		ctx, stop := ctx, cancel
		if timeout > 0 {
			ctx, stop = context.WithTimeout(ctx, timeout)
		}
		defer stop()
		c.out, c.err = work(ctx)
		c.ended = time.Now()
	})
	if name != "" {
		s.calls[name] = c
		time.Sleep(moment)
		return ""
	}
	if out := c.await(l.duration("within", forever), l.list("mentions")); out != "ok" {
		return out
	}
	return ""
}

// act is call for work that has no result.
func (s *story) act(l *line, work func(context.Context) error) string {
	return s.call(l, func(ctx context.Context) (string, error) { return "", work(ctx) })
}

func (s *story) eachCall(l *line, describe func(*storyCall) string) string {
	var out []string
	for _, name := range l.words() {
		out = append(out, name+": "+describe(named(l, s.calls, name)))
	}
	return strings.Join(out, "\n")
}

// await counts within from the call's start.
func (c *storyCall) await(within time.Duration, mentions []string) string {
	select {
	case <-c.done:
	case <-time.After(time.Until(c.began.Add(within + moment))):
	}
	out := c.outcome(mentions)
	if out == "running" || c.ended.Sub(c.began) > within {
		return fmt.Sprintf("not done within %v", within)
	}
	return out
}

func (c *storyCall) outcome(mentions []string) string {
	select {
	case <-c.done:
	default:
		return "running"
	}
	out := c.out
	if c.err != nil || out == "" {
		out = strings.TrimSuffix(classify(c.err)+"\n"+out, "\n")
	}
	for _, phrase := range mentions {
		if !strings.Contains(fmt.Sprint(c.err), phrase) {
			out += fmt.Sprintf("\nno mention of %q in: %v", phrase, c.err)
		}
	}
	return out
}

// classify gives an error's classes and the store that it blames, but not its wording.
func classify(err error) string {
	if err == nil {
		return "ok"
	}
	var classes []string
	for _, class := range base.Classes() {
		if errors.Is(err, class) {
			classes = append(classes, class.Error())
		}
	}
	if culprit, ok := errors.AsType[*learner.StoreError](err); ok {
		classes = append(classes, "blames "+culprit.Store.String())
	}
	if changed, ok := errors.AsType[*rangekit.DescriptorChangedError](err); ok {
		classes = append(classes, fmt.Sprintf("expected gen=%d, found gen=%d", changed.Expected.Generation, changed.Actual.Generation))
	}
	if classes == nil {
		return "error: of no class"
	}
	return "error: " + strings.Join(classes, "; ")
}
