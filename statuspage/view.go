package statuspage

import (
	"fmt"
	"html/template"
	"strconv"
	"time"

	"github.com/dustin/go-humanize"

	"github.com/rangekit/rangekit"
	"github.com/rangekit/rangekit/internal/diagnosis"
	"github.com/rangekit/rangekit/rangedesc"
)

// functions are what the templates may call.
func functions() template.FuncMap {
	return template.FuncMap{
		"style": func() template.CSS { return template.CSS(pageCSS) },
		// The whole element, since html/template would strip the comments that the policy's hash covers.
		"script": func() template.HTML { return template.HTML(`<script type="module">` + pageJS + `</script>`) },

		"legend":    legend,
		"marks":     marks,
		"sign":      sign,
		"storeLook": storeLook,
		"prose":     prose,
		"rowLink":   rowLink,
		"keyLink":   keyLink,
		"progress":  drainProgress,

		"firstProblems": first[*diagnosis.Problem](shownRows),
		"firstChanges":  first[*diagnosis.Range](shownRows),
		"firstLags":     first[diagnosis.Lag](shownRows),
		"firstNames":    first[*diagnosis.Range](shownNames),
		"firstStores":   first[*diagnosis.Store](shownFew),
		"firstGaps":     first[rangedesc.Span](shownFew),

		"count":  diagnosis.Count,
		"number": diagnosis.Number,
		"rate":   diagnosis.Rate,
		"quote":  func(key []byte) string { return strconv.Quote(string(key)) },
		"size":   func(n int64) string { return humanize.IBytes(uint64(max(n, 0))) },
		"space":  humanize.IBytes,
		"age":    func(d time.Duration) time.Duration { return d.Round(time.Second) },
		"clock":  func(t time.Time) string { return t.UTC().Format(time.DateTime) },
		"date":   func(t time.Time) string { return t.UTC().Format(time.DateOnly) },
		"minute": func(t time.Time) string { return t.UTC().Format("15:04") },
		"share":  func(share float64) string { return fmt.Sprintf("%.0f%%", 100*share) },
		"sent":   func(s rangekit.SnapshotProgress) string { return fmt.Sprintf("%d%%", min(100, 100*s.Sent/s.Total)) },
	}
}

// excerpt is the start of a list, and how many more it has.
type excerpt[T any] struct {
	Shown []T
	More  int
}

func first[T any](most int) func([]T) excerpt[T] {
	return func(all []T) excerpt[T] { return excerpt[T]{all[:min(len(all), most)], max(len(all)-most, 0)} }
}

// drainProgress returns the share of a store's replicas that have gone, from 0 to 1.
func drainProgress(s *diagnosis.Store) float64 {
	done, total := s.DrainProgress()
	return float64(done) / float64(max(total, 1))
}
