package main

import (
	"encoding/json"
	"math"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode"

	"github.com/dustin/go-humanize"

	"github.com/rangekit/rangekit"
	"github.com/rangekit/rangekit/rangedesc"
)

// size is a count of bytes, in a flag or in JSON.
type size int64

func (s size) String() string {
	if s == 0 {
		return "0" // Help then shows no default.
	}
	return humanize.IBytes(uint64(s))
}

func (*size) Type() string { return "SIZE" }

func (s *size) Set(text string) error {
	n, err := humanize.ParseBytes(strings.TrimSpace(text))
	if err != nil || n > math.MaxInt64 || strings.Contains(text, ",") { // It would read 1,5GiB as 15.
		return errorf("%q is not a size: write it as 64MiB, 1.5GB or 4096", text)
	}
	*s = size(n)
	return nil
}

func (s *size) UnmarshalJSON(data []byte) error {
	if string(data) == "null" {
		return nil
	}
	return s.Set(strings.Trim(string(data), `"`))
}

// duration is a time that is not negative, in a flag or in JSON.
type duration time.Duration

func (d duration) String() string {
	if d == 0 {
		return "0"
	}
	return time.Duration(d).String()
}

func (*duration) Type() string { return "TIME" }

func (d *duration) Set(text string) error {
	t, err := time.ParseDuration(strings.ToLower(strings.Join(strings.Fields(text), "")))
	if err != nil || t < 0 {
		return errorf("%q is not a time: write it as 30s, 5m or 1h30m", text)
	}
	*d = duration(t)
	return nil
}

func (d duration) MarshalJSON() ([]byte, error) { return json.Marshal(d.String()) }

func (d *duration) UnmarshalText(text []byte) error { return d.Set(string(text)) }

// readMode is the value of --read-from.
type readMode rangekit.ReadMode

func readModeNames() []string { return []string{"leader", "nearest", "stale"} }

func (m readMode) String() string { return readModeNames()[m] }

func (*readMode) Type() string { return "NAME" }

func (m *readMode) Set(text string) error {
	i := slices.Index(readModeNames(), strings.ToLower(strings.TrimSpace(text)))
	if i < 0 {
		return errorf("the choices are leader, nearest and stale")
	}
	*m = readMode(i)
	return nil
}

// storeList is a flag that lists stores, and may be repeated.
type storeList []rangedesc.StoreID

func (l storeList) String() string { return list(l) }

func (*storeList) Type() string { return "STORES" }

func (l *storeList) Set(text string) error {
	for _, name := range fields(text) {
		id, err := rangedesc.ParseStoreID(name)
		if err != nil {
			return err
		}
		*l = append(*l, id)
	}
	return nil
}

// fields splits a list at commas and spaces.
func fields(text string) []string {
	return strings.FieldsFunc(text, func(r rune) bool { return r == ',' || unicode.IsSpace(r) })
}

// hostPort puts a bare port, or ":port", on loopback. Any other host is spelt out.
func hostPort(addr string) string {
	addr = strings.TrimSpace(addr)
	port := strings.TrimPrefix(addr, ":")
	if _, err := strconv.ParseUint(port, 10, 64); err == nil || port != addr {
		return "127.0.0.1:" + port
	}
	return addr
}

func hostPorts(lists []string) []string { return each(fields(strings.Join(lists, ",")), hostPort) }
