package rangetest_test

import (
	"bytes"
	"fmt"
	"math/rand/v2"
	"strings"
	"time"

	"github.com/rangekit/rangekit/internal/storage/disk"
	"github.com/rangekit/rangekit/internal/storage/engine"
	"github.com/rangekit/rangekit/internal/storage/keys"
)

var damageCommands = commands{
	"corrupt": (*story).corrupt,
	"flush": func(s *story, l *line) string {
		if err := s.c.InnerStore(l.store()).Use((*engine.Engine).FlushMemTable); err != nil {
			l.fail("%v", err)
		}
		time.Sleep(moment)
		return ""
	},
	"damage":   (*story).damage,
	"failures": (*story).failures,
	"skip-check": func(s *story, _ *line) string {
		s.c.SkipCheck()
		return ""
	},
}

// corrupt is Cluster.Corrupt. With in=, it flips a chosen bit and tells the store nothing.
func (s *story) corrupt(l *line) string {
	footer, id := l.flag("footer"), l.store()
	in, text := l.text("in", ""), []byte(l.text("at", ""))
	if in == "" {
		return when(!s.c.Corrupt(id), "nothing was damaged")
	}
	kind := named(l, map[string]keys.Kind{"records": keys.HardState, "log": keys.Log, "data": keys.Data}, in)
	flipped := s.c.CorruptQuietly(id, func(_ *rand.Rand, t disk.Table, contents []byte) (bit int, ok bool) {
		offset := bytes.Index(contents, text)
		ok = offset >= 0 && disk.Overlap(t.Bounds, kind.All())
		if footer {
			offset = len(contents) - 1
		}
		return 8 * offset, ok
	})
	return when(!flipped, "nothing was damaged")
}

func (s *story) damage(l *line) string {
	const deep = 20 // Compactions that succeed keep level 0 well short of this.
	store := s.c.InnerStore(l.store())
	d, broken := store.Disk(), store.Info().Broken
	out := "sound"
	if d.Damaged() {
		out = "damaged"
	}
	return out + when(len(broken) > 0, fmt.Sprint(", broken=", broken)) + when(d.Metrics().Levels[0].Sublevels >= deep, ", compactions are stuck")
}

func (s *story) failures(l *line) string {
	var out strings.Builder
	for _, store := range s.status(l).Stores {
		if store.Failure != "" {
			fmt.Fprintf(&out, "%v has failed, and its node has %v\n", store.ID, s.c.Node(store.ID).StoreIDs())
		}
	}
	return out.String()
}
