package diagnosis

import (
	"math"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/dustin/go-humanize"
	"github.com/dustin/go-humanize/english"

	"github.com/rangekit/rangekit/rangedesc"
)

// Number gives the form "1,000".
func Number(n int) string { return humanize.Comma(int64(n)) }

// Count gives the forms "1 range" and "1,000 ranges".
func Count(n int, noun string) string { return Number(n) + " " + english.PluralWord(n, noun, "") }

// Clip bounds a text that came from elsewhere, and makes it valid UTF-8.
func Clip(text string) string {
	const most = 600
	if len(text) > most {
		head := []byte(text[:min(len(text), most+utf8.UTFMax)])
		text = text[:CharacterStart(head, most)] + Ellipsis
	}
	return strings.ToValidUTF8(text, "�")
}

// list gives the forms "s1", "s1 and s2" and "s1, s2, s3, s4, s5 and 9 more".
func list(stores []rangedesc.StoreID) string {
	const most = 5
	var names []string
	for _, id := range stores[:min(len(stores), most)] {
		names = append(names, id.String())
	}
	if more := len(stores) - most; more > 0 {
		names = append(names, Number(more)+" more")
	}
	return english.WordSeries(names, "and")
}

// Rate writes so many a second, with a decimal only while that says something.
func Rate(perSecond float64) string {
	switch {
	case perSecond <= 0:
		return "0"
	case perSecond < 0.1:
		return "<0.1"
	case perSecond < 10:
		return strconv.FormatFloat(perSecond, 'f', 1, 64)
	default:
		return humanize.Commaf(math.Round(perSecond))
	}
}
