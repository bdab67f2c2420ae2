package rangetest_test

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/cockroachdb/datadriven"

	"github.com/rangekit/rangekit"
	"github.com/rangekit/rangekit/rangedesc"
)

// line is one command. Reading an argument uses it up, so that one that is
// misspelt is left over and fails the story.
type line struct {
	story     *story
	pos, name string
	args      []datadriven.CmdArg
}

func (s *story) parse(pos, text string) *line {
	name, args, err := datadriven.ParseLine(text)
	if err != nil {
		s.t.Fatalf("%s: %v", pos, err)
	}
	return &line{s, pos, name, args}
}

func (l *line) fail(format string, args ...any) {
	l.story.t.Fatalf("%s: %s: %s", l.pos, l.name, fmt.Sprintf(format, args...))
}

func (l *line) end() {
	if len(l.args) > 0 {
		l.fail("it does not take %v", l.args)
	}
}

func (l *line) take(match func(datadriven.CmdArg) bool) (arg datadriven.CmdArg, found bool) {
	i := slices.IndexFunc(l.args, match)
	if i < 0 {
		return arg, false
	}
	arg = l.args[i]
	l.args = slices.Delete(l.args, i, i+1)
	return arg, true
}

func isWord(arg datadriven.CmdArg) bool { return arg.Vals == nil }

// flag reports whether a word is there. Read flags before other words.
func (l *line) flag(name string) bool {
	_, found := l.take(func(arg datadriven.CmdArg) bool { return isWord(arg) && arg.Key == name })
	return found
}

// word returns the next argument that has no equals sign.
func (l *line) word() string {
	arg, found := l.take(isWord)
	if !found {
		l.fail("it needs another argument")
	}
	return arg.Key
}

func (l *line) words() (words []string) {
	for slices.ContainsFunc(l.args, isWord) {
		words = append(words, l.word())
	}
	return words
}

func (l *line) list(name string) []string {
	arg, _ := l.take(func(arg datadriven.CmdArg) bool { return !isWord(arg) && arg.Key == name })
	return arg.Vals
}

// sequence is list, where 1..20 stands for 01, 02 and so on.
func (l *line) sequence(name string) (values []string) {
	for _, value := range l.list(name) {
		if from, to, isRun := strings.Cut(value, ".."); isRun {
			for i := parsed(l, from, strconv.Atoi); i <= parsed(l, to, strconv.Atoi); i++ {
				values = append(values, fmt.Sprintf("%0*d", len(to), i))
			}
		} else {
			values = append(values, value)
		}
	}
	return values
}

func (l *line) text(name, otherwise string) string {
	if values := l.list(name); values != nil {
		return strings.Join(values, ",")
	}
	return otherwise
}

func (l *line) number(name string, otherwise int) int {
	return parsed(l, l.text(name, strconv.Itoa(otherwise)), strconv.Atoi)
}

func (l *line) duration(name string, otherwise time.Duration) time.Duration {
	return parsed(l, l.text(name, otherwise.String()), time.ParseDuration)
}

func (l *line) store() rangedesc.StoreID { return parsed(l, l.word(), rangedesc.ParseStoreID) }

func (l *line) stores(name string) []rangedesc.StoreID { return l.asStores(l.list(name)) }

func (l *line) asStores(words []string) (stores []rangedesc.StoreID) {
	for _, word := range words {
		stores = append(stores, parsed(l, word, rangedesc.ParseStoreID))
	}
	return stores
}

// rangeID reads range=r2, or gives zero.
func (l *line) rangeID() rangedesc.RangeID {
	return rangedesc.RangeID(parsed(l, strings.TrimPrefix(l.text("range", "0"), "r"), strconv.Atoi))
}

// target reads a range, as r2 or as any key in it, and returns the newest
// descriptor that a running store has of it. It disturbs nothing.
func (l *line) target() (newest rangedesc.Descriptor) {
	word := l.word()
	_, notID := strconv.Atoi(strings.TrimPrefix(word, "r"))
	for _, r := range l.story.replicas(l.story.c.Stores()) {
		desc := r.Status().Desc
		meant := desc.RangeID.String() == word || notID != nil && desc.Span.Contains([]byte(word))
		if meant && desc.Generation >= newest.Generation {
			newest = desc
		}
	}
	if newest.RangeID == 0 {
		l.fail("no running store has %s", word)
	}
	return newest
}

// client reads via=s2, for that node's client in place of the dialled one.
func (l *line) client() *rangekit.Client {
	if via := l.stores("via"); via != nil {
		return l.story.c.Node(via[0]).Client
	}
	return l.story.c.Client()
}

func parsed[T any](l *line, text string, parse func(string) (T, error)) T {
	value, err := parse(text)
	if err != nil {
		l.fail("%v", err)
	}
	return value
}

func named[T any](l *line, things map[string]T, name string) T {
	thing, found := things[name]
	if !found {
		l.fail("nothing of that kind is named %q", name)
	}
	return thing
}
