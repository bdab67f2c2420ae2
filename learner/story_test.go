package learner_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/cockroachdb/datadriven"
	"go.etcd.io/raft/v3/raftpb"

	"github.com/rangekit/rangekit/internal/base"
	"github.com/rangekit/rangekit/learner"
	"github.com/rangekit/rangekit/rangedesc"
	"github.com/rangekit/rangekit/replica"
	"github.com/rangekit/rangekit/replica/raftgroup/grouptest"
)

// TestStories runs the files in testdata on one range, in virtual time.
//
//	cluster voters=(..) [non-voters=(..)] [nodes=(1,2,..)]   starts afresh, by default with six stores
//	change [add=(..)] [remove=(..)] [add-non-voter=(..)] [remove-non-voter=(..)]
//	relocate voters=(..) [non-voters=(..)]
//	transfer to=s2
//	own                                                       takes a turn, as a split does
//	hold|fail|release snapshot=s4|step=swap|proposals|clean-up
//	lose type=MsgApp [from=s1] [to=s2]
//	isolate|kill|elect store=s1
//	heal, truncate, cancel as=NAME, wait for=1s
//
// An operation also takes as=NAME, on=STORE (by default the leader), id=N,
// timeout=D, expect=GENERATION and yield. Each command lets 300 ms pass, and
// prints what changed: descriptors, the leader, and the state of operations.
func TestStories(t *testing.T) {
	datadriven.Walk(t, "testdata", func(t *testing.T, path string) {
		synctest.Test(t, func(t *testing.T) {
			s := &story{}
			defer s.end()
			datadriven.RunTest(t, path, func(t *testing.T, d *datadriven.TestData) string {
				s.run(args{t, d})
				synctest.Sleep(300 * time.Millisecond)
				return s.news()
			})
		})
	})
}

type story struct {
	c      *grouptest.Cluster
	r      *grouptest.Range
	descs  []rangedesc.Descriptor // Those printed so far, by generation.
	leader rangedesc.StoreID
	calls  []*call // Those whose end has not been printed.
}

type call struct {
	name, shown string
	id          replica.OpID
	on          *replica.Replica
	cancel      context.CancelFunc
	result      chan string
}

func (s *story) end() {
	if s.c == nil {
		return
	}
	s.c.Close()
	for _, c := range s.calls {
		c.cancel()
		<-c.result
	}
}

func (s *story) run(a args) {
	switch a.Cmd {
	case "cluster":
		s.end()
		nodes := []rangedesc.NodeID{1, 2, 3, 4, 5, 6}
		for i, n := range a.stores("nodes") {
			nodes[i] = rangedesc.NodeID(n)
		}
		*s = story{}
		s.c, s.r = startRange(a.t, nodes, a.placement())
		time.Sleep(time.Millisecond) // No command or deadline then falls on a tick.
	case "change", "relocate", "transfer", "own":
		s.call(a)
	case "hold":
		s.c.Hold(a.point())
	case "fail":
		s.c.Fail(a.point(), fmt.Errorf("the disk is full: %w", base.ErrUnavailable))
	case "release":
		s.c.Release(a.point())
	case "lose":
		kind := raftpb.MessageType(raftpb.MessageType_value[a.text("type", "")])
		s.c.Lose(grouptest.OfType(kind, a.store("from"), a.store("to")))
	case "isolate":
		s.c.Isolate(a.store("store"))
	case "kill":
		s.c.Kill(a.store("store"))
	case "elect":
		s.r.Elect(a.store("store"))
	case "heal":
		s.c.Heal()
	case "truncate":
		s.r.Truncate()
	case "cancel":
		s.calls[slices.IndexFunc(s.calls, func(c *call) bool { return c.name == a.text("as", "change") })].cancel()
	case "wait":
		time.Sleep(a.duration("for"))
	default:
		a.Fatalf(a.t, "unknown command %q", a.Cmd)
	}
}

func (s *story) call(a args) {
	o := learner.Options{ChangeTimeout: a.duration("timeout")}
	o.Op = replica.Op{ID: replica.OpID(a.number("id")), Reason: a.text("as", a.Cmd), Yield: a.HasArg("yield"), OnStep: s.c.OnStep}
	o = o.WithDefaults()
	on, expected := s.leader, s.descs[len(s.descs)-1]
	if a.HasArg("on") {
		on = a.store("on")
	}
	if a.HasArg("expect") {
		expected = s.descs[a.number("expect")-1]
	}
	ctx, cancel := context.WithCancel(context.Background())
	c := &call{name: o.Reason, id: o.ID, on: s.r.Replica(on), cancel: cancel, result: make(chan string, 1)}
	s.calls = append(s.calls, c)
	cmd, changes, placement, to, pinned := a.Cmd, a.changes(), a.placement(), a.store("to"), &expected
	if !a.HasArg("expect") {
		pinned = nil
	}
	go func() {
		defer cancel()
		var desc rangedesc.Descriptor
		var err error
		start := time.Now()
		switch cmd {
		case "change":
			desc, err = learner.Change(ctx, c.on, expected, changes, o)
		case "relocate":
			desc, err = learner.Relocate(ctx, c.on, pinned, placement, o)
		case "transfer":
			err = learner.TransferLeader(ctx, c.on, to, o)
		default:
			desc, err = learner.Own(ctx, c.on, o, func(context.Context, *replica.Owner) error { return nil })
		}
		text := outcome(err)
		if desc.RangeID != 0 {
			text += fmt.Sprintf(" at gen=%d", desc.Generation)
		}
		if took := time.Since(start); took >= 2*time.Second {
			text += fmt.Sprintf(" after %v", took.Round(time.Second))
		}
		c.result <- text
	}()
}

// outcome lists every class of err, so that a file shows a wrong one too.
func outcome(err error) string {
	if err == nil {
		return "ok"
	}
	var classes []string
	for _, class := range base.Classes() {
		if errors.Is(err, class) {
			classes = append(classes, class.Error())
		}
	}
	if culprit := (*learner.StoreError)(nil); errors.As(err, &culprit) {
		classes = append(classes, "blames "+culprit.Store.String())
	}
	return "error (" + strings.Join(classes, ", ") + ")"
}

func (s *story) news() string {
	var b strings.Builder
	desc, leader := s.r.Now()
	if s.descs == nil {
		s.descs, s.leader = append(s.descs, desc), leader
		return desc.StringLedBy(leader)
	}
	for _, txn := range s.r.History()[len(s.descs)-1:] {
		s.descs = append(s.descs, txn.Next)
		fmt.Fprintf(&b, "%v by %s\n", txn.Next, txn.Reason)
	}
	if leader != s.leader && leader == 0 {
		b.WriteString("no leader\n")
	} else if leader != s.leader {
		fmt.Fprintf(&b, "%v leads\n", leader)
	}
	s.leader = leader
	s.calls = slices.DeleteFunc(s.calls, func(c *call) (ended bool) {
		state := "waiting"
		select {
		case state = <-c.result:
			ended = true
		default:
			if a, owned := c.on.Activity(); owned && a.ID == c.id && a.Reason == c.name {
				state = strings.TrimSuffix("owner at "+a.Step, " at ")
			}
		}
		if state != c.shown {
			fmt.Fprintf(&b, "%s: %s\n", c.name, state)
		}
		c.shown = state
		return ended
	})
	if to := s.c.Sending(); len(to) > 0 {
		fmt.Fprintf(&b, "snapshots in flight: %v\n", to)
	}
	return b.String()
}

type args struct {
	t *testing.T
	*datadriven.TestData
}

func (a args) text(key, fallback string) string {
	if a.HasArg(key) {
		a.ScanArgs(a.t, key, &fallback)
	}
	return fallback
}

func parse[T any](a args, text string, parser func(string) (T, error)) T {
	v, err := parser(text)
	if err != nil {
		a.Fatalf(a.t, "%v", err)
	}
	return v
}

func (a args) number(key string) int { return parse(a, a.text(key, "0"), strconv.Atoi) }

func (a args) duration(key string) time.Duration {
	return parse(a, a.text(key, "0"), time.ParseDuration)
}

func (a args) stores(key string) (stores []rangedesc.StoreID) {
	for _, arg := range a.CmdArgs {
		for _, v := range arg.Vals {
			if arg.Key == key {
				stores = append(stores, parse(a, v, rangedesc.ParseStoreID))
			}
		}
	}
	return stores
}

func (a args) store(key string) rangedesc.StoreID { return append(a.stores(key), 0)[0] }

func (a args) placement() rangedesc.Placement {
	return rangedesc.Placement{Voters: a.stores("voters"), NonVoters: a.stores("non-voters")}
}

func (a args) changes() (changes []rangedesc.Change) {
	for kind, key := range []string{"add", "remove", "add-non-voter", "remove-non-voter"} {
		for _, store := range a.stores(key) {
			changes = append(changes, rangedesc.Change{Type: rangedesc.ChangeType(kind), StoreID: store})
		}
	}
	return changes
}

func (a args) point() grouptest.Point {
	switch {
	case a.HasArg("snapshot"):
		return grouptest.Snapshot(a.store("snapshot"))
	case a.HasArg("step"):
		return grouptest.Step(a.text("step", ""))
	default:
		return grouptest.Point(a.CmdArgs[0].Key)
	}
}
