package rangedesc_test

import (
	"errors"
	"fmt"
	"strconv"
	"strings"
	"testing"

	"github.com/cockroachdb/datadriven"

	"github.com/rangekit/rangekit/rangedesc"
)

// TestFiles runs the files in testdata. A command's input has one case a line.
//
// A descriptor is written as its replicas, "s1 s2:learner", after any of id=,
// gen=, next= and span=a,m. A replica's ID is its store's number, unless it is
// given as in s2#7. Store sN is on node N mod 100, and none is above s199.
//
//	validate     DESCRIPTOR
//	plan         DESCRIPTOR | +s4 -s3 +s5:non-voter
//	place        DESCRIPTOR | s1 s2 s4:non-voter
//	step         DESCRIPTOR | DESCRIPTOR
//	split        DESCRIPTOR | KEY=ID ...
//	merge        DESCRIPTOR | DESCRIPTOR
//	quorum       DESCRIPTOR | the stores that are up
//	spans        a,m | c,
//	point, prefix, key, store    a quoted string
func TestFiles(t *testing.T) {
	datadriven.Walk(t, "testdata", func(t *testing.T, path string) {
		datadriven.RunTest(t, path, func(t *testing.T, d *datadriven.TestData) string {
			var out []string
			for line := range strings.SplitSeq(d.Input, "\n") {
				left, right, _ := strings.Cut(line, "|")
				text, err := parser{t}.run(d.Cmd, strings.TrimSpace(left), strings.TrimSpace(right))
				if err != nil {
					if text = err.Error(); d.Cmd != "store" && !errors.Is(err, rangedesc.ErrInvalidChange) {
						t.Errorf("%s: %v is not ErrInvalidChange", d.Pos, err)
					}
				}
				out = append(out, text)
			}
			return strings.Join(out, "\n")
		})
	})
}

type parser struct{ *testing.T }

func (p parser) run(cmd, left, right string) (string, error) {
	switch cmd {
	case "point":
		return rangedesc.Point(p.quoted(left)).String(), nil
	case "prefix":
		return rangedesc.Prefix(p.quoted(left)).String(), nil
	case "key":
		return rangedesc.FormatKey(p.quoted(left)), nil
	case "store":
		id, err := rangedesc.ParseStoreID(string(p.quoted(left)))
		return id.String(), err
	case "spans":
		return compare(span(left), span(right)), nil
	}
	d := p.descriptor(left)
	defer func(before rangedesc.Descriptor) {
		if !d.Equal(before) {
			p.Errorf("%s changed its receiver from %v to %v", cmd, before, d)
		}
	}(d.Clone())
	switch cmd {
	case "validate":
		return d.String(), d.Validate()
	case "plan":
		steps, err := stepsOf(d, p.changes(right))
		return lines(steps), err
	case "place":
		to := p.descriptor(right).Placement(0)
		return fmt.Sprintf("%v: %v", to, d.ChangesTo(to)), to.Validate()
	case "step":
		return "ok", d.CheckStep(p.descriptor(right))
	case "split":
		parts, err := d.Split(p.cuts(right))
		return lines(parts), err
	case "merge":
		merged, err := d.Merge(p.descriptor(right))
		return merged.String(), err
	case "quorum":
		up := p.descriptor(right)
		return strconv.FormatBool(d.HasQuorum(func(r rangedesc.Replica) bool { return !up.Removed(r.ReplicaID) })), nil
	}
	return "", fmt.Errorf("unknown command %q", cmd)
}

func locate(s rangedesc.StoreID) (rangedesc.NodeID, bool) {
	return rangedesc.NodeID(s % 100), s > 0 && s < 200
}

// stepsOf returns each descriptor that a change takes d through.
func stepsOf(d rangedesc.Descriptor, changes []rangedesc.Change) ([]rangedesc.Descriptor, error) {
	plan, err := d.Plan(changes, locate)
	if err != nil {
		return nil, err
	}
	var steps []rangedesc.Descriptor
	if !plan.Added.Equal(d) {
		steps = append(steps, plan.Added)
	}
	steps = append(steps, plan.Swapped)
	if plan.Swapped.Joint() {
		steps = append(steps, plan.Swapped.Leave())
	}
	if last := steps[len(steps)-1]; last.Changing() {
		steps = append(steps, last.RemoveLearners())
	}
	return steps, nil
}

func lines(descs []rangedesc.Descriptor) string {
	var out []string
	for _, d := range descs {
		out = append(out, d.String())
	}
	return strings.Join(out, "\n")
}

func compare(a, b rangedesc.Span) string {
	text := fmt.Sprintf("%v %v: covers=%v", a, b, a.Covers(b))
	if a.Overlaps(b) {
		text += fmt.Sprintf(" shared=%v", a.Intersect(b))
	}
	if rest, ok := a.After(b); ok {
		text += fmt.Sprintf(" after=%v", rest)
	}
	return text
}

func span(text string) rangedesc.Span {
	start, end, _ := strings.Cut(text, ",")
	return rangedesc.Span{Start: []byte(start), End: []byte(end)}
}

func (p parser) quoted(text string) []byte {
	s, err := strconv.Unquote(text)
	if err != nil {
		p.Fatalf("%s: %v", text, err)
	}
	return []byte(s)
}

func (p parser) number(text string) int32 {
	n, err := strconv.ParseInt(text, 10, 32)
	if err != nil {
		p.Fatal(err)
	}
	return int32(n)
}

func (p parser) replica(text string) rangedesc.Replica {
	text, kind, typed := strings.Cut(text, ":")
	text, id, numbered := strings.Cut(text, "#")
	n := p.number(text[1:])
	r := rangedesc.Replica{NodeID: rangedesc.NodeID(n % 100), StoreID: rangedesc.StoreID(n), ReplicaID: rangedesc.ReplicaID(n)}
	if numbered {
		r.ReplicaID = rangedesc.ReplicaID(p.number(id))
	}
	for typed && r.Type.String() != kind && r.Type <= rangedesc.VoterDemotingToNonVoter {
		r.Type++
	}
	return r
}

func (p parser) descriptor(text string) rangedesc.Descriptor {
	d := rangedesc.Descriptor{RangeID: 1, Generation: 1, NextReplicaID: 200}
	for field := range strings.FieldsSeq(text) {
		switch key, value, _ := strings.Cut(field, "="); key {
		case "id":
			d.RangeID = rangedesc.RangeID(p.number(value))
		case "gen":
			d.Generation = int64(p.number(value))
		case "next":
			d.NextReplicaID = rangedesc.ReplicaID(p.number(value))
		case "span":
			d.Span = span(value)
		default:
			d.Replicas = append(d.Replicas, p.replica(field))
		}
	}
	return d
}

func (p parser) changes(text string) (changes []rangedesc.Change) {
	kinds := map[string]rangedesc.ChangeType{
		"+voter": rangedesc.AddVoter, "-voter": rangedesc.RemoveVoter, "?voter": 9,
		"+non-voter": rangedesc.AddNonVoter, "-non-voter": rangedesc.RemoveNonVoter,
	}
	for field := range strings.FieldsSeq(text) {
		r := p.replica(field[1:])
		changes = append(changes, rangedesc.Change{Type: kinds[field[:1]+r.Type.String()], StoreID: r.StoreID})
	}
	return changes
}

func (p parser) cuts(text string) (keys [][]byte, ids []rangedesc.RangeID) {
	for field := range strings.FieldsSeq(text) {
		key, id, paired := strings.Cut(field, "=")
		if keys = append(keys, []byte(key)); paired {
			ids = append(ids, rangedesc.RangeID(p.number(id)))
		}
	}
	return keys, ids
}

func TestReplicaLimit(t *testing.T) {
	d := parser{t}.descriptor("s1")
	var changes []rangedesc.Change
	for s := range rangedesc.StoreID(rangedesc.MaxReplicas) {
		changes = append(changes, rangedesc.Change{Type: rangedesc.AddNonVoter, StoreID: s + 2})
	}
	if _, err := d.Plan(changes, locate); !errors.Is(err, rangedesc.ErrInvalidChange) {
		t.Errorf("one replica too many: %v", err)
	}
	if _, err := d.Plan(changes[1:], locate); err != nil {
		t.Errorf("at the limit: %v", err)
	}
}

func TestLongKeyIsCutShort(t *testing.T) {
	if got, want := rangedesc.FormatKey([]byte(strings.Repeat("k", 129))), `"`+strings.Repeat("k", 128)+`"...`; got != want {
		t.Errorf("got %s, want %s", got, want)
	}
}
