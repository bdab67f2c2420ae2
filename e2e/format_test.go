package e2e_test

import (
	"archive/zip"
	"errors"
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/rangekit/rangekit"
	"github.com/rangekit/rangekit/kv"
	"github.com/rangekit/rangekit/rangedesc"
)

var writeStore = flag.String("write-store", "", "write a store of today's format to this zip file, for a new format's fixture")

// markerName is the name of the machine that the stored fixtures record.
const markerName = "github.com/rangekit/rangekit_test.marker"

// marker is kv with one more command, which counts how often it has applied.
type marker struct{ kv.Machine }

func (m marker) Apply(rw rangekit.ReadWriter, cmd []byte) ([]byte, error) {
	if string(cmd) != "tally" {
		return m.Machine.Apply(rw, cmd)
	}
	marks, _, err := rw.Get(rw.Span().Start)
	marks = append(slices.Clip(marks), '|')
	return marks, errors.Join(err, rw.Set(rw.Span().Start, marks))
}

func openStoredNode(t *testing.T, dir string) *rangekit.Node {
	t.Helper()
	n, err := rangekit.Open(t.Context(), rangekit.Options{Dirs: []string{dir}, Machine: marker{}, MachineName: markerName, Manual: true})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = n.Close() })
	return n
}

var tallyOnce = rangekit.Request{Span: rangedesc.Point([]byte("tally")), Payload: []byte("tally"), ID: []byte("once")}

// TestWriteStore makes a store with some of every kind of record, in a table, in
// Pebble's log and in the journal. It runs by hand, once for each format. Released ones never change.
func TestWriteStore(t *testing.T) {
	if *writeStore == "" {
		t.Skip("it needs -write-store")
	}
	ctx, dir := t.Context(), t.TempDir()
	err := rangekit.Init(dir)
	n := openStoredNode(t, dir)
	_, tallied := n.Write(ctx, tallyOnce)
	err = errors.Join(err, tallied,
		kv.New(n.Client).Put(ctx, []byte("apple"), []byte("red")),
		kv.New(n.Client).Put(ctx, []byte("\x00\xff"), nil),
		n.Split(ctx, []byte("g"), []byte("p")), n.Merge(ctx, []byte("g")),
		n.SetPolicy(ctx, rangekit.Policy{Voters: 1, Rules: []rangekit.Rule{{Span: rangedesc.Span{Start: []byte("g")}, PreferLeader: []string{"zone=a"}}}}),
		n.Close(),
	)
	n = openStoredNode(t, dir)
	err = errors.Join(err, kv.New(n.Client).Put(ctx, []byte("pear"), []byte("green")), n.Close())
	out, created := os.Create(*writeStore)
	archive := zip.NewWriter(out)
	if err = errors.Join(err, created, archive.AddFS(os.DirFS(dir)), archive.Close(), out.Close()); err != nil {
		t.Fatal(err)
	}
}

func TestEveryReleasedFormatOpensWhole(t *testing.T) {
	t.Parallel()
	fixtures, err := filepath.Glob("testdata/store-v*.zip")
	if err != nil || len(fixtures) == 0 {
		t.Fatalf("found no fixture: %v", err)
	}
	for _, fixture := range fixtures {
		ctx, dir := t.Context(), t.TempDir()
		archive, err := zip.OpenReader(fixture)
		if err != nil {
			t.Fatal(err)
		} else if err := errors.Join(os.CopyFS(dir, archive), archive.Close()); err != nil {
			t.Fatal(err)
		}
		n := openStoredNode(t, dir)

		// The ID expired long ago, but is there until the node's first sweep.
		marks, err := n.Write(ctx, tallyOnce)
		got := []string{string(marks)}
		for pair, scanErr := range kv.New(n.Client).Scan(ctx, rangedesc.Span{}, 0) {
			got, err = append(got, fmt.Sprintf("%q=%q", pair.Key, pair.Value)), errors.Join(err, scanErr)
		}
		ranges, rangesErr := n.Ranges(ctx, rangedesc.Span{})
		for _, r := range ranges {
			history, historyErr := n.History(ctx, r.Desc.Span.Start)
			got, err = append(got, fmt.Sprintf("%v, %d bytes, %d changes", r, r.Bytes, len(history))), errors.Join(err, historyErr)
		}
		policy, policyErr := n.Policy(ctx)
		_, checkErr := n.CheckConsistency(ctx, rangedesc.Span{})
		if err = errors.Join(err, rangesErr, policyErr, checkErr, n.Split(ctx, []byte("t"))); err != nil {
			t.Fatalf("%s: %v", fixture, err)
		}
		want := []string{
			"|", `"\x00\xff"=""`, `"apple"="red"`, `"pear"="green"`, `"tally"="|"`,
			`r1 [min, "g") gen=1 s1*, 10 bytes, 2 changes`, `r2 ["g", max) gen=2 s1*, 15 bytes, 2 changes`,
			`1 [{["g", max) 0 0 [] [zone=a]}]`,
		}
		if got = append(got, fmt.Sprint(policy.Voters, policy.Rules)); !slices.Equal(got, want) {
			t.Errorf("%s holds %q, want %q", fixture, got, want)
		}
	}
}
