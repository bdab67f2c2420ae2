package placement

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/cockroachdb/datadriven"

	"github.com/rangekit/rangekit/rangedesc"
)

// TestDataDriven runs the files in testdata. The commands are:
//
//	cluster            starts again, with a node on each line: [COUNTx] [stores=N] [LOCALITY]
//	join               adds nodes, written the same way
//	mark STATE=(s1,…)  sets stores live, silent, dead, draining or full
//	ranges [n=N] voters=(…) [non-voters=(…)] [pinned] [broken=(…)] [GOAL]
//	goal GOAL          sets every range's goal: want=(VOTERS,NON-VOTERS) require=(…) prefer=(…),
//	                   with + for the comma inside a locality
//	scatter [last=N] [keep-leaders] [avoid=(…)] [list]
//	repair [avoid=(…)] prints each range's verdict, and carries it out
//	upkeep             repairs and balances on stale counts until nothing moves
//	locality           parses each line
func TestDataDriven(t *testing.T) {
	datadriven.Walk(t, "testdata", func(t *testing.T, path string) {
		w := &world{t: t}
		datadriven.RunTest(t, path, func(t *testing.T, d *datadriven.TestData) string {
			switch w.t = t; d.Cmd {
			case "cluster":
				*w = world{t: t}
				return w.runJoin(d)
			case "join":
				return w.runJoin(d)
			case "mark":
				w.runMark(t, d)
			case "ranges":
				w.runRanges(t, d)
			case "goal":
				for i := range w.ranges {
					w.ranges[i].Goal = scanGoal(t, d)
				}
			case "scatter":
				return w.runScatter(t, d)
			case "repair":
				return w.runRepair(scanStores(t, d, "avoid"))
			case "upkeep":
				u := upkeep{world: w, perPass: 4, patience: 30}
				u.run(500)
				return fmt.Sprintf("%d copies, %d leader transfers\n%s", u.copies, u.transfers, w.counts())
			case "locality":
				return runLocality(d)
			default:
				d.Fatalf(t, "unknown command %q", d.Cmd)
			}
			return ""
		})
	})
}

func scanStores(t *testing.T, d *datadriven.TestData, key string) (ids []rangedesc.StoreID) {
	arg, _ := d.Arg(key)
	for _, text := range arg.Vals {
		id, err := rangedesc.ParseStoreID(text)
		if err != nil {
			d.Fatalf(t, "%v", err)
		}
		ids = append(ids, id)
	}
	return ids
}

func scanGoal(t *testing.T, d *datadriven.TestData) (g Goal) {
	d.MaybeScanArgs(t, "want", &g.Voters, &g.NonVoters)
	for key, into := range map[string]*[]string{"require": &g.Require, "prefer": &g.Prefer} {
		arg, _ := d.Arg(key)
		for _, locality := range arg.Vals {
			*into = append(*into, strings.ReplaceAll(locality, "+", ","))
		}
	}
	return g
}

func (w *world) runJoin(d *datadriven.TestData) string {
	var b strings.Builder
	for line := range strings.Lines(d.Input) {
		nodes, stores, locality, first := 1, 1, "", len(w.stores)+1
		for field := range strings.FieldsSeq(line) {
			_, notCount := fmt.Sscanf(field, "%dx", &nodes)
			if _, notStores := fmt.Sscanf(field, "stores=%d", &stores); notCount != nil && notStores != nil {
				locality = field
			}
		}
		for range nodes {
			w.addNode(stores, locality)
		}
		ids := fmt.Sprintf("s%d", first)
		if len(w.stores) > first {
			ids += fmt.Sprintf("-s%d", len(w.stores))
		}
		fmt.Fprintln(&b, strings.TrimSpace(ids+" "+locality))
	}
	return b.String()
}

func (w *world) runMark(t *testing.T, d *datadriven.TestData) {
	for _, arg := range d.CmdArgs {
		for _, id := range scanStores(t, d, arg.Key) {
			switch s := w.store(id); arg.Key {
			case "live", "silent", "dead":
				s.Live, s.Dead = arg.Key == "live", arg.Key == "dead"
			case "draining":
				s.Draining = true
			case "full":
				s.Full = true
			default:
				d.Fatalf(t, "unknown state %q", arg.Key)
			}
		}
	}
}

func (w *world) runRanges(t *testing.T, d *datadriven.TestData) {
	n := 1
	d.MaybeScanArgs(t, "n", &n)
	w.addRanges(n, rangedesc.Placement{Voters: scanStores(t, d, "voters"), NonVoters: scanStores(t, d, "non-voters")}, scanGoal(t, d))
	for i := len(w.ranges) - n; i < len(w.ranges); i++ {
		w.ranges[i].Pinned, w.ranges[i].Broken = d.HasArg("pinned"), scanStores(t, d, "broken")
	}
}

func (w *world) runScatter(t *testing.T, d *datadriven.TestData) string {
	last := len(w.ranges)
	d.MaybeScanArgs(t, "last", &last)
	span := w.ranges[len(w.ranges)-last:]
	out := fmt.Sprintf("%d moved\n", w.scatter(span, d.HasArg("keep-leaders"), scanStores(t, d, "avoid")...))
	if d.HasArg("list") {
		for _, r := range span {
			p := r.at()
			slices.Sort(p.Voters[1:])
			out += fmt.Sprintf("%v %v\n", r.Desc.RangeID, p)
		}
	}
	return out + w.counts()
}

func (w *world) runRepair(avoid []rangedesc.StoreID) string {
	var b strings.Builder
	c := NewCluster(w.stores)
	for i, r := range w.ranges {
		v := c.Repair(r, avoid)
		if len(v.To.Voters) == 0 {
			fmt.Fprintf(&b, "%v stays", r.Desc.RangeID)
		} else {
			fmt.Fprintf(&b, "%v %v: %s", r.Desc.RangeID, v.To, v.Reason)
			c.Assume(r.Footprint, r.at(), v.To)
			w.put(&w.ranges[i], v.To)
		}
		if v.Urgency != 0 {
			fmt.Fprintf(&b, " (urgency %d)", v.Urgency)
		}
		if v.Unmet != "" {
			fmt.Fprintf(&b, "\n  unmet: %s", v.Unmet)
		}
		b.WriteByte('\n')
	}
	return b.String()
}

func runLocality(d *datadriven.TestData) string {
	var b strings.Builder
	for line := range strings.Lines(d.Input) {
		if locality, err := ParseLocality(line); err != nil {
			fmt.Fprintf(&b, "error: %v\n", err)
		} else {
			fmt.Fprintf(&b, "%q\n", locality)
		}
	}
	return b.String()
}
