package rangetest_test

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/rangekit/rangekit"
	"github.com/rangekit/rangekit/internal/spanset"
	"github.com/rangekit/rangekit/rangedesc"
)

// storyFeatures is what a story's watches and calls of Lead have seen.
type storyFeatures struct {
	mu      sync.Mutex
	leading map[*rangekit.Leadership]bool
	notices []rangedesc.Span
	fences  map[string]rangekit.Fence
}

func (f *storyFeatures) lead(ctx context.Context, l rangekit.Leadership) {
	f.locked(func() {
		if f.leading == nil {
			f.leading, f.fences = map[*rangekit.Leadership]bool{}, map[string]rangekit.Fence{}
		}
		f.leading[&l] = true
	})
	<-ctx.Done()
	f.locked(func() { delete(f.leading, &l) })
}

func (f *storyFeatures) locked(do func()) {
	f.mu.Lock()
	defer f.mu.Unlock()
	do()
}

var featureCommands = commands{
	"leads": func(s *story, l *line) (out string) {
		time.Sleep(moment)
		name := l.text("as", "")
		s.features.locked(func() {
			var lines []string
			for led := range maps.Keys(s.features.leading) {
				lines = append(lines, fmt.Sprintf("%v %v", led.Desc.RangeID, led.Desc.Span))
				if led.Desc.RangeID == 1 {
					s.features.fences[name] = led.Fence
				}
			}
			slices.Sort(lines)
			out = fmt.Sprintf("leads: %s", lines)
		})
		return out
	},
	"follow": func(s *story, l *line) string {
		client, span := l.client(), rangedesc.Span{Start: []byte(l.text("from", "")), End: []byte(l.text("to", ""))}
		return s.act(l, func(ctx context.Context) error {
			for changed, err := range client.Watch(ctx, span) {
				if err != nil {
					return err
				}
				s.features.locked(func() { s.features.notices = append(s.features.notices, changed) })
			}
			return nil
		})
	},
	"notices": func(s *story, _ *line) (out string) {
		time.Sleep(moment)
		s.features.locked(func() {
			out = strings.ReplaceAll(fmt.Sprint("notices: ", spanset.Of(s.features.notices...)), `\x00`, "+")
			s.features.notices = nil
		})
		return out
	},
	"import": func(s *story, l *line) string {
		client, keys := l.client(), l.words()
		return s.act(l, func(ctx context.Context) error {
			return client.ImportPairs(ctx, func(yield func(rangekit.Pair, error) bool) {
				for i := 0; i < len(keys) && yield(rangekit.Pair{Key: []byte(keys[i]), Value: []byte("imported")}, nil); i++ {
				}
			}, rangekit.BulkOptions{})
		})
	},
}

// fence reads fence=NAME, or gives none.
func (l *line) fence() (fence rangekit.Fence) {
	if name := l.text("fence", ""); name != "" {
		l.story.features.locked(func() { fence = l.story.features.fences[name] })
	}
	return fence
}

// mode reads mode=nearest or mode=stale.
func (l *line) mode() rangekit.ReadMode {
	return named(l, map[string]rangekit.ReadMode{"": rangekit.FromLeader, "nearest": rangekit.FromNearest, "stale": rangekit.FromNearestStale}, l.text("mode", ""))
}
