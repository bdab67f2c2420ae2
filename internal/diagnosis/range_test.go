package diagnosis

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/rangekit/rangekit"
	"github.com/rangekit/rangekit/rangedesc"
)

func TestAdviceFollowsFromTheCause(t *testing.T) {
	type fault struct {
		down        []rangedesc.StoreID
		status      rangekit.RangeStatus
		state       State
		why, advice string
	}
	for name, f := range map[string]fault{
		"lost quorum": {[]rangedesc.StoreID{2, 3}, rangekit.RangeStatus{Unavailable: true}, Unavailable, "No quorum: 1 of 3 voters live (s2 is down, s3 is down)", "Bring s2 and s3 back"},
		"all down":    {[]rangedesc.StoreID{1, 2, 3}, rangekit.RangeStatus{Unavailable: true, Silent: true}, Unavailable, "No replica answers: 0 of 3", "Bring s1, s2 and s3 back"},
		"one halted":  {nil, rangekit.RangeStatus{UnderReplicated: true, Halted: notes{2: "panic"}}, Halted, "s2 has halted: panic", "restart the node of s2"},
		"two halted":  {nil, rangekit.RangeStatus{Unavailable: true, Halted: notes{1: "a", 2: "b"}}, Unavailable, "(s1 has halted, s2 has halted)", "restart the node of s1"},
		"two stuck":   {nil, rangekit.RangeStatus{Unavailable: true, Stuck: notes{1: "a", 2: "b"}}, Unavailable, "(s1 is stuck, s2 is stuck)", "disk of s1 waits for"},
		"down, halt":  {[]rangedesc.StoreID{3}, rangekit.RangeStatus{Unavailable: true, Halted: notes{1: "a"}}, Unavailable, "(s1 has halted, s3 is down)", "Bring s3 back"},
		"election":    {[]rangedesc.StoreID{3}, rangekit.RangeStatus{Unavailable: true}, Unavailable, "No leader", "An election takes"},
		"one down":    {[]rangedesc.StoreID{3}, rangekit.RangeStatus{UnderReplicated: true}, UnderReplicated, "2 of 3 voters live", `"rangekit drain s3"`},
		"too few":     {nil, rangekit.RangeStatus{UnderReplicated: true}, UnderReplicated, "it has 3 voters", "start another node"},
		"behind":      {nil, rangekit.RangeStatus{Behind: notes{2: "it needs a snapshot"}}, Behind, "s2 is behind: it needs", "policy wait"},
	} {
		t.Run(name, func(t *testing.T) {
			status := statusOf()
			f.status.Desc = status.Ranges[0].Desc
			status.Ranges[0] = f.status
			for _, id := range f.down {
				status.Stores[id-1].Live = false
			}
			c := Of(status)
			if c.Ranges[0].State != f.state {
				t.Errorf("it is %v, want %v", c.Ranges[0].State, f.state)
			}
			contains(t, c.Ranges[0].Findings[0].Why, f.why)
			contains(t, strings.Join(c.Advice(f.state), " "), f.advice)
		})
	}
}

func TestRecoverIsNamedOnlyWithoutALiveQuorum(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		status, live := statusOf(), 0
		r := &status.Ranges[0]
		r.Unavailable, r.UnderReplicated = rapid.Bool().Draw(t, "unavailable"), rapid.Bool().Draw(t, "under")
		r.Silent = r.Unavailable && rapid.Bool().Draw(t, "silent")
		r.Halted, r.Stuck = notes{}, notes{}
		for i := range status.Stores {
			s := &status.Stores[i]
			switch rapid.IntRange(0, 5).Draw(t, "fault") {
			case 1:
				r.Halted[s.ID] = "panic"
			case 2:
				r.Stuck[s.ID] = "in Apply"
			case 3:
				s.Live = false
			case 4:
				s.Live, s.Failure = false, "disk"
			case 5:
				s.Live, s.Retired = false, true
			}
			if s.Live && i < 3 {
				live++
			}
		}
		c := Of(status)
		advice := strings.Join(c.Advice(Healthy), " ")
		for _, s := range c.Stores {
			advice += s.Advice()
		}
		want := r.Unavailable && live < 2
		if strings.Contains(advice, "recover") != want || strings.Contains(advice, "acknowledged writes may be lost") != want {
			t.Fatalf("with %d live: %s", live, advice)
		}
	})
}

func TestGapsAreUnavailable(t *testing.T) {
	status := statusOf()
	status.Ranges, status.Unknown = nil, []rangedesc.Span{{}}
	if advice := Of(status).Advice(Unavailable); len(advice) != 1 || strings.Contains(advice[0], "recover") {
		t.Errorf("with every store live: %q", advice)
	}
	status.Stores[3].Live = false
	contains(t, Of(status).Advice(Unavailable)[0], "Bring s4 back", "recover", RecoverRisk)
}

func TestSilentRangesAreNotCountedAsGapsToo(t *testing.T) {
	status := statusOf("b", "c", "d", "e", "f")
	status.Gaps = []rangedesc.Span{span("b", "")}
	for i := range status.Ranges[1:] {
		status.Ranges[i+1].Silent, status.Ranges[i+1].Unavailable = true, true
	}
	if _, text := Of(status).Verdict(); text != "5 ranges cannot serve" {
		t.Errorf("with every range remembered: %s", text)
	}
	status.Ranges, status.Unknown = status.Ranges[:3], []rangedesc.Span{span("d", "")}
	c := Of(status)
	if _, text := c.Verdict(); text != "More than 2 ranges cannot serve" || fmt.Sprint(c.Gaps) != `[["d", max)]` {
		t.Errorf("with some forgotten: %s, and %v", text, c.Gaps)
	}
}

func TestProblemsAreGroupedWorstFirst(t *testing.T) {
	status := statusOf("b", "c", "d", "e")
	status.Stores[2].Live = false
	status.Ranges[0].UnderReplicated, status.Ranges[2].UnderReplicated = true, true
	status.Ranges[1].Trouble = strings.Repeat("é", 1000)
	status.Ranges[3].Unavailable = true
	status.Ranges[4].Merging = true
	c := Of(status)
	if len(c.Problems) != 3 || c.Problems[0].Ranges[0] != c.Range(4) || len(c.Problems[1].Ranges) != 2 || c.Range(5).State != Changing {
		t.Fatalf("got %+v", c.Problems)
	}
	if why := c.Problems[2].Findings[0].Why; len(why) > 700 || !strings.HasSuffix(why, "é…") {
		t.Errorf("a long text became %q", why)
	}
	if advice := c.Advice(Unavailable); len(advice) != 1 {
		t.Errorf("an outage got the advice of lesser problems: %q", advice)
	}
	if state, text := c.Verdict(); state != Unavailable || text != "1 range cannot serve" {
		t.Errorf("the verdict is %v: %s", state, text)
	}
}

func TestOnlyASlowOperationIsWorthCancelling(t *testing.T) {
	for op, want := range map[rangekit.Operation]bool{
		{Age: time.Second, Left: time.Minute}: false,
		{Age: time.Minute, Left: time.Minute}: true,
		{Age: time.Minute}:                    false,
	} {
		r := Range{Operation: &op}
		if got := r.OperationAdvice(); strings.Contains(got, "rangekit cancel") != want {
			t.Errorf("%+v: %q", op, got)
		}
	}
}

func TestDrainIsAdvisedOnlyWhereItCanWork(t *testing.T) {
	for name, c := range map[string]struct {
		edit  func(*rangekit.Status)
		drain bool
	}{
		"a dead store, with nodes to spare": {func(s *rangekit.Status) { s.Stores[2].Dead = true }, true},
		"no node to spare":                  {func(s *rangekit.Status) { s.Stores = s.Stores[:3] }, false},
		"a spare disk beside a replica":     {func(s *rangekit.Status) { s.Stores, s.Stores[3].Node = s.Stores[:4], 1 }, false},
		"the first range unavailable":       {func(s *rangekit.Status) { s.Ranges[0].Unavailable = true }, false},
		"it is draining already":            {func(s *rangekit.Status) { s.Stores[2].Draining = true }, false},
	} {
		status := statusOf("m")
		status.Stores[2].Live = false
		status.Ranges[1].UnderReplicated = true
		c.edit(&status)
		advice := Of(status).Ranges[1].Findings[0].Advice
		if strings.Contains(advice, "drain") != c.drain || !strings.Contains(advice, "Bring s3 back") {
			t.Errorf("with %s, it says: %s", name, advice)
		}
	}
}
