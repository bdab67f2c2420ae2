package rangetest_test

import (
	"context"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/cockroachdb/datadriven"

	"github.com/rangekit/rangekit/internal/cluster/route"
	"github.com/rangekit/rangekit/kv"
	"github.com/rangekit/rangekit/rangedesc"
	"github.com/rangekit/rangekit/rangetest"
)

// TestScenarios runs each story in the top-level testdata, whose README.md has
// the language.
func TestScenarios(t *testing.T) {
	paths, err := filepath.Glob("../testdata/*.txt")
	if err != nil || len(paths) == 0 {
		t.Fatalf("found no stories: %v", err)
	}
	for _, path := range paths {
		t.Run(strings.TrimSuffix(filepath.Base(path), ".txt"), func(t *testing.T) {
			if text, _ := os.ReadFile(path); testing.Short() && bulkCommand.Match(text) {
				t.Skip("a short run leaves out the stories with much traffic")
			}
			t.Parallel()
			tell(t, path)
		})
	}
}

var bulkCommand = regexp.MustCompile(`(?m)^(hammer|flood|flap|presplit|each|count-votes) `)

// commands are words of the language. Each returns what it prints.
type commands map[string]func(*story, *line) string

var language = []commands{clusterCommands, callCommands, operationCommands, requestCommands, faultCommands, messageCommands, stateCommands, eventCommands, upkeepCommands, healthCommands, damageCommands, featureCommands, operatorCommands}

// story is one file's cluster, and all that the file has given a name.
type story struct {
	t      *testing.T
	c      *rangetest.Cluster
	router *route.Router // For what the public client does not offer.

	calls    map[string]*storyCall
	running  sync.WaitGroup
	over     context.Context // Ends with the file, and cancels the calls.
	faults   map[string]*storyFault
	descs    map[string]rangedesc.Descriptor
	events   storyEvents
	features storyFeatures
}

func tell(t *testing.T, path string) {
	s := &story{t: t, calls: map[string]*storyCall{}, faults: map[string]*storyFault{}, descs: map[string]rangedesc.Descriptor{}}
	rangetest.Run(t, s.options(path), func(t *testing.T, c *rangetest.Cluster) {
		s.t, s.c, s.router = t, c, c.DialRouter()
		defer s.router.Close()
		s.events.take() // Those of placing the first range.
		var end context.CancelFunc
		s.over, end = context.WithCancel(context.Background())
		defer s.running.Wait()
		defer end()
		datadriven.RunTestAny(patient{t}, path, func(_ testing.TB, d *datadriven.TestData) string {
			first := &line{story: s, pos: d.Pos, name: d.Cmd, args: slices.Clone(d.CmdArgs)}
			if d.Cmd == "each" {
				return s.each(first, d.Input)
			}
			return s.do(first) + s.script(d.Pos, d.Input)
		})
	})
}

// patient drops datadriven's warnings about slow commands, which count virtual time.
type patient struct{ testing.TB }

func (p patient) Logf(format string, args ...any) {
	if p.Helper(); !strings.Contains(format, "still running") {
		p.TB.Logf(format, args...)
	}
}

// options reads the file's cluster line ahead, since the rest runs inside the cluster.
func (s *story) options(path string) rangetest.Options {
	text, err := os.ReadFile(path)
	if err != nil {
		s.t.Fatal(err)
	}
	_, rest, found := strings.Cut(string(text), "\ncluster")
	if !found || text[0] != '#' {
		s.t.Fatalf("%s must start with a comment and then a cluster line", path)
	}
	rest, _, _ = strings.Cut(rest, "\n")
	l := s.parse(path, "cluster"+rest)
	o := rangetest.Options{
		Machine: kv.Machine{}, Manual: !l.flag("auto"), Large: l.flag("large"), Events: s.events.callbacks(),
		Nodes: l.number("nodes", 3), StoresPerNode: l.number("stores-per-node", 1),
		Localities: l.list("localities"), Voters: l.stores("voters"), SnapshotRate: int64(l.number("snapshot-rate", 0)),
	}
	if l.flag("lead") {
		o.Lead = s.features.lead
	}
	if l.flag("ledger") {
		o.Machine = ledger{}
	}
	l.end()
	return o
}

func (s *story) script(pos, text string) string {
	var out strings.Builder
	for text := range strings.Lines(text) {
		if text = strings.TrimSpace(text); text != "" && text[0] != '#' {
			out.WriteString(s.do(s.parse(pos, text)))
		}
	}
	return out.String()
}

func (s *story) do(l *line) string {
	for _, family := range language {
		if command := family[l.name]; command != nil {
			out := command(s, l)
			if l.end(); out != "" {
				out = strings.TrimSuffix(out, "\n") + "\n"
			}
			return out
		}
	}
	l.fail("there is no such command")
	return ""
}

// each runs body for each value of a variable, and prints each different output once.
func (s *story) each(l *line, body string) string {
	unlabelled := l.flag("unlabelled")
	if len(l.args) != 1 {
		l.fail("it takes one variable")
	}
	name := l.args[0].Key
	var outputs []string
	values := map[string][]string{}
	for _, value := range l.sequence(name) {
		out := s.script(l.pos, strings.ReplaceAll(body, "$"+name, value))
		if values[out] == nil {
			outputs = append(outputs, out)
		}
		values[out] = append(values[out], value)
	}
	if unlabelled {
		return strings.Join(slices.Sorted(maps.Keys(values)), "or\n")
	}
	var b strings.Builder
	for _, out := range outputs {
		fmt.Fprintf(&b, "%s=%s:\n", name, strings.Join(values[out], ","))
		for text := range strings.Lines(out) {
			b.WriteString("  " + text)
		}
	}
	return b.String()
}

var clusterCommands = commands{
	"cluster": func(s *story, l *line) string {
		l.args = nil // They have been read.
		return s.ranges(l)
	},
	"add-node": func(s *story, l *line) string { return fmt.Sprint(s.c.AddNode(l.text("locality", ""))) },
	"sleep": func(_ *story, l *line) string {
		time.Sleep(parsed(l, l.word(), time.ParseDuration))
		return ""
	},
	"settle": func(s *story, _ *line) string {
		if err := s.c.Check(); err != nil {
			return err.Error()
		}
		return ""
	},
}
