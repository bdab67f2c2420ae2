package statuspage

import (
	"regexp"
	"strconv"
	"strings"
	"unicode"

	"github.com/rangekit/rangekit/internal/diagnosis"
)

// phrase is a part of a text. One that is Quoted is isolated, so that two keys in a script
// that runs from right to left are not drawn swapped.
type phrase struct {
	Text    string
	Quoted  bool
	Command bool // It is one to type, and Text lacks its quotes.
}

var quotation = regexp.MustCompile(`"(?:[^"\\]|\\.)*"`)

// prose cuts a text at its quotations. The text may come from anywhere, so it is bounded,
// and a character that would hide or turn its neighbours is written as an escape.
func prose(text string) (phrases []phrase) {
	text = visible(diagnosis.Clip(text))
	end := 0
	for _, at := range quotation.FindAllStringIndex(text, -1) {
		quoted := phrase{Text: text[at[0]:at[1]], Quoted: true}
		if strings.HasPrefix(quoted.Text, `"rangekit `) {
			quoted = phrase{Text: text[at[0]+1 : at[1]-1], Command: true}
		}
		phrases = append(phrases, phrase{Text: text[end:at[0]]}, quoted)
		end = at[1]
	}
	return append(phrases, phrase{Text: text[end:]})
}

func visible(text string) string {
	var b strings.Builder
	for _, r := range text {
		if unicode.Is(unicode.Bidi_Control, r) || unicode.IsControl(r) && !unicode.IsSpace(r) {
			b.WriteString(strings.Trim(strconv.QuoteRune(r), "'"))
		} else {
			b.WriteRune(r)
		}
	}
	return b.String()
}
