package main

import (
	"encoding/base64"
	"encoding/hex"
	"encoding/json"
	"encoding/json/jsontext"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/cockroachdb/errors"
)

// encoding is how keys and values are written, in arguments and in output. It is
// the value of --encoding.
type encoding string

const (
	asText   encoding = "text"
	asQuoted encoding = "quoted"
	asHex    encoding = "hex"
	asBase64 encoding = "base64"
)

func (e *encoding) String() string { return string(*e) }

func (*encoding) Type() string { return "NAME" }

func (e *encoding) Set(text string) error {
	switch *e = encoding(strings.ToLower(strings.TrimSpace(text))); *e {
	case asText, asQuoted, asHex, asBase64:
		return nil
	}
	return errors.New("the encodings are text, quoted, hex and base64")
}

// decode takes text as it is, and forgives stray spaces in the other encodings.
func (e encoding) decode(text string) (raw []byte, err error) {
	compact := strings.Join(strings.Fields(text), "")
	switch e {
	case asHex:
		raw, err = hex.DecodeString(strings.TrimPrefix(strings.ToLower(compact), "0x"))
	case asBase64:
		raw, err = base64.RawStdEncoding.DecodeString(strings.TrimRight(compact, "="))
	case asQuoted:
		var unquoted string
		if unquoted, err = strconv.Unquote(strings.TrimSpace(text)); err != nil {
			err = errors.New(`write it as a Go string with its quotes, as in '"a\x00b"'`)
		}
		raw = []byte(unquoted)
	default:
		raw = []byte(text)
	}
	if err != nil {
		return nil, errorf("%.64q does not fit --encoding %s: %w", text, e, err)
	}
	return raw, nil
}

func (e encoding) decodeAll(texts []string) (all [][]byte, err error) {
	for _, text := range texts {
		raw, err := e.decode(text)
		if err != nil {
			return nil, err
		}
		all = append(all, raw)
	}
	return all, nil
}

// encode gives one line that is safe on a terminal. Text is quoted wherever it
// could be mistaken, so a result that starts with a quote is always a Go string.
func (e encoding) encode(raw []byte) string {
	switch text := string(raw); {
	case e == asHex:
		return hex.EncodeToString(raw)
	case e == asBase64:
		return base64.StdEncoding.EncodeToString(raw)
	case e == asText && text != "" && text[0] != '"' && text == strings.TrimSpace(text) && printable(text):
		return text
	default:
		return strconv.Quote(text)
	}
}

// printable reports whether text has only printable characters.
func printable(text string) bool {
	return utf8.ValidString(text) && !strings.ContainsFunc(text, func(r rune) bool { return !strconv.IsPrint(r) })
}

// jsonBytes is a key or a value in JSON: a string if it is valid UTF-8, and otherwise
// {"base64": ...} or {"hex": ...}. Those two name themselves, so they need no flag.
type jsonBytes struct {
	raw      []byte
	encoding encoding // In one that was read, it is empty for a string.
}

func (e encoding) json(raw []byte) jsonBytes { return jsonBytes{raw, e} }

func (b jsonBytes) MarshalJSON() ([]byte, error) {
	if b.encoding != asHex && b.encoding != asBase64 {
		text := string(b.raw)
		if utf8.ValidString(text) && !b.encoding.unquotes(text) {
			return jsontext.AppendQuote(nil, text)
		}
		b.encoding = asBase64
	}
	return json.Marshal(map[encoding]string{b.encoding: b.encoding.encode(b.raw)})
}

func (b *jsonBytes) UnmarshalJSON(data []byte) (err error) {
	var text string
	var named map[encoding]string
	if json.Unmarshal(data, &text) == nil {
		*b = jsonBytes{raw: []byte(text)}
		return checkSurrogates(data, text)
	} else if json.Unmarshal(data, &named) == nil && len(named) == 1 {
		for _, e := range []encoding{asHex, asBase64} {
			if text, ok := named[e]; ok {
				b.encoding = e
				b.raw, err = e.decode(text)
				return err
			}
		}
	}
	return errorf(`%.64s is not a key or a value: write a string, {"base64": "..."} or {"hex": "..."}`, data)
}

// checkSurrogates refuses a JSON string with half a surrogate pair, which decoding
// has silently made into a replacement character.
func checkSurrogates(data []byte, decoded string) error {
	const replacement = "\uFFFD"
	escapes := strings.ToLower(strings.ReplaceAll(string(data), `\\`, ""))
	if strings.Count(decoded, replacement) > strings.Count(escapes, replacement)+strings.Count(escapes, `\ufffd`) {
		return errorf(`%.64s has half a surrogate pair, which is no text: write its bytes as {"base64": "..."}`, data)
	}
	return nil
}

// fromJSON returns the bytes that b, as it was read, stands for. A string is in
// this encoding.
func (e encoding) fromJSON(b jsonBytes) ([]byte, error) {
	text := string(b.raw)
	if b.encoding == "" && (e == asHex || e == asBase64 || e.unquotes(text)) {
		return e.decode(text)
	}
	return b.raw, nil
}

// unquotes reports whether a JSON string holds a Go string. Being quoted already, it
// need not, and those that are printed do not.
func (e encoding) unquotes(text string) bool {
	return e == asQuoted && strings.HasPrefix(strings.TrimSpace(text), `"`)
}
