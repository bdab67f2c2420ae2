package rangetest_test

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/rangekit/rangekit"
	"github.com/rangekit/rangekit/kv"
	"github.com/rangekit/rangekit/rangedesc"
	"github.com/rangekit/rangekit/rangetest"
)

func TestHistoryFollowsTheRange(t *testing.T) {
	rangetest.Run(t, rangetest.Options{Machine: kv.Machine{}, Manual: true, Nodes: 6}, func(t *testing.T, c *rangetest.Cluster) {
		ctx, client, m := t.Context(), c.Client(), []byte("m")
		history := func(key []byte, err error) []rangekit.HistoryRecord {
			t.Helper()
			records, readErr := client.History(ctx, key)
			if err = errors.Join(err, readErr); err != nil {
				t.Fatal(err)
			}
			for i, r := range records[1:] {
				if !r.Before.Equal(records[i].After) || r.Time.Before(records[i].Time) || r.Time.After(time.Now()) {
					t.Fatalf("record %+v does not follow %+v", r, records[i])
				}
			}
			return records
		}
		history(nil, client.Split(ctx, m))
		// No store that saw the split keeps a replica.
		var got []string
		for _, r := range history(m, client.Relocate(ctx, m, rangedesc.Placement{Voters: []rangedesc.StoreID{4, 5, 6}})) {
			got = append(got, fmt.Sprintf("%s by %s: %s", r.Kind, r.Reason, r.Details))
		}
		want := []string{
			`split by caller: at "m"`, "add by caller: voters=[s4 s5 s6]", "swap by caller: voters=[s4 s5 s6]",
			"leave by clean-up: ", "remove by clean-up: ",
		}
		if !slices.Equal(got, want) {
			t.Fatalf("got %q, want %q", got, want)
		}

		var records []rangekit.HistoryRecord
		for i := range 12 {
			records = history(nil, client.Relocate(ctx, nil, rangedesc.Placement{Voters: []rangedesc.StoreID{1, 2, rangedesc.StoreID(4 + i%2)}}))
		}
		if len(records) != 32 {
			t.Fatalf("after 48 changes the history has %d records", len(records))
		}
		records = history(m, client.Merge(ctx, nil))
		if last := records[len(records)-1]; last.Kind != "merge" || len(last.After.Span.End) != 0 {
			t.Fatalf("the last record is %+v", last)
		}
	})
}

// thirdDiffers writes another value of the same length on the third replica to
// apply the command "odd".
type thirdDiffers struct {
	ledger
	applied *atomic.Int32
}

func (m thirdDiffers) Apply(rw rangekit.ReadWriter, cmd []byte) ([]byte, error) {
	if string(cmd) == "odd" && m.applied.Add(1) == 3 {
		cmd = []byte("ODD")
	}
	return m.ledger.Apply(rw, cmd)
}

func TestCheckConsistencyNamesTheOddReplica(t *testing.T) {
	o := rangetest.Options{Machine: thirdDiffers{applied: new(atomic.Int32)}, Manual: true}
	rangetest.Run(t, o, func(t *testing.T, c *rangetest.Cluster) {
		c.SkipCheck()
		ctx, client := t.Context(), c.Client()
		write := func(key, cmd string) {
			if _, err := client.Write(ctx, rangekit.Request{Span: rangedesc.Point([]byte(key)), Payload: []byte(cmd)}); err != nil {
				t.Fatal(err)
			}
		}
		if err := client.Split(ctx, []byte("m")); err != nil {
			t.Fatal(err)
		}
		write("a", "even")
		if results, err := client.CheckConsistency(ctx, rangedesc.Span{}); err != nil || len(results) != 2 {
			t.Fatalf("identical replicas: %+v, %v", results, err)
		}

		time.Sleep(time.Second) // So that s3 has the write in a table.
		c.FailReads(3)
		if _, err := client.CheckConsistency(ctx, rangedesc.Point([]byte("a"))); errors.Is(err, rangekit.ErrInconsistent) || !errors.Is(err, rangekit.ErrUnavailable) {
			t.Fatalf("with s3 unreadable: %v", err)
		}
		c.Crash(3)
		c.Start(3)

		c.Stop(2)
		write("x", "odd")
		if _, err := client.CheckConsistency(ctx, rangedesc.Span{}); !errors.Is(err, rangekit.ErrUnavailable) || !strings.Contains(err.Error(), "s2 was not checked") {
			t.Fatalf("with s2 down: %v", err)
		}
		c.Start(2)
		results, err := client.CheckConsistency(ctx, rangedesc.Span{})
		if !errors.Is(err, rangekit.ErrInconsistent) || results[0].Err != nil || !slices.Equal(results[1].Differing, []rangedesc.StoreID{2}) {
			t.Fatalf("with s2 different: %+v, %v", results, err)
		}
	})
}

// The first try commits, but its leader dies. The others restart and forget its
// checksum, while the old leader takes it as it catches up.
func TestCheckThatIsSentAgainComparesOneIndex(t *testing.T) {
	o := rangetest.Options{Machine: ledger{}, Manual: true, Nodes: 3, Large: true}
	rangetest.Run(t, o, func(t *testing.T, c *rangetest.Cluster) {
		c.DropMessages(func(m rangetest.Message) bool { return m.To == 1 && m.Type == "AppResp" })
		checked := make(chan error)
		go func() {
			_, err := c.Client().CheckConsistency(t.Context(), rangedesc.Span{})
			checked <- err
		}()
		time.Sleep(100 * time.Millisecond)
		c.Crash(1)
		c.Heal()
		time.Sleep(2500 * time.Millisecond) // The others elect a leader, and apply the first try.
		for _, s := range []rangedesc.StoreID{3, 2} {
			c.Stop(s)
			c.Start(s)
			c.Start(1)
		}
		if err := <-checked; errors.Is(err, rangekit.ErrInconsistent) {
			t.Fatal(err)
		}
	})
}
