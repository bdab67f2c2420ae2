// Command bench runs rangekit and Dragonboat on the same work, in turns, and prints
// a Markdown table of medians, ratios and targets.
//
//	go run .                  # side by side
//	go run . -run long        # splits, repair and deletion, which take minutes
//	go run . -run etcd        # against etcd, with a process for each node
//	go run . -run wide        # rangekit alone, on larger and odder inputs
//	go run . -list            # the workloads' names
//	go run . -run 'write-64$' -side rangekit -rounds 1 -procs 2 -cpuprofile cpu.prof
//	go test -v -run RoundTrips   # a move's round trips, in virtual time
//
// Each run is a process of its own, which holds all the hosts of one side. Both sides
// have three voters, real syncs, TCP on loopback and Pebble on disk, and their clients
// are on the leader's host. Every run ends by checking each key on each replica.
// Against etcd, each host has a process of its own, and the run's holds only the clients.
//
// The first round tries each side at every GOMAXPROCS, and later rounds repeat its
// best. The slowest workloads take one round, of several samples. With -thorough,
// every workload takes every round at every GOMAXPROCS.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/signal"
	"path/filepath"
	"regexp"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"syscall"
)

// plan is what the flags ask for.
type plan struct {
	workloads []workload
	sides     []side
	procs     []int
	rounds    int
	thorough  bool
	quick     bool
	list      bool
	dir       string
	profiles  profiles
}

func main() {
	if err := command(); err != nil {
		fmt.Fprintln(os.Stderr, "bench:", err)
		os.Exit(1)
	}
}

func command() error {
	if text, isNode := os.LookupEnv(nodeVariable); isNode { // A node has its job's variable too.
		return runNode(text)
	}
	if text, isChild := os.LookupEnv(jobVariable); isChild {
		return runJob(text)
	}
	p, err := parse(flag.CommandLine, os.Args[1:])
	if err != nil {
		return err
	}
	if p.list {
		for _, w := range p.workloads {
			fmt.Println(w.name)
		}
		return nil
	}
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	got, err := p.run(ctx)
	fmt.Print(p.report(got))
	return err
}

func parse(flags *flag.FlagSet, args []string) (p plan, err error) {
	pattern := flags.String("run", "", "run the workloads that match this `regexp`; it must name a group (long, wide, etcd or features) to match those in it")
	only := flags.String("side", "", "run one side: rangekit, dragonboat or etcd")
	procs := flags.String("procs", fmt.Sprintf("%d,8", runtime.GOMAXPROCS(0)), "the `list` of GOMAXPROCS to try")
	flags.IntVar(&p.rounds, "rounds", 3, "runs to take the median of")
	flags.BoolVar(&p.thorough, "thorough", false, "take every round of every workload at every GOMAXPROCS")
	flags.BoolVar(&p.quick, "quick", false, "one tiny run of each, which checks the data and measures nothing")
	flags.BoolVar(&p.list, "list", false, "print the names of the workloads, and run none")
	flags.StringVar(&p.dir, "dir", os.TempDir(), "where the data goes, which should be a real disk")
	flags.StringVar(&p.profiles.CPU, "cpuprofile", "", "write a CPU profile of one run's measured phase to `file`")
	flags.StringVar(&p.profiles.Memory, "memprofile", "", "write the allocations of one run's measured phase to `file`")
	flags.StringVar(&p.profiles.Trace, "trace", "", "write an execution trace of one run's measured phase to `file`")
	if err := flags.Parse(args); err != nil {
		return p, err
	} else if flags.NArg() > 0 {
		return p, fmt.Errorf("unexpected argument %q: choose workloads with -run", flags.Arg(0))
	} else if p.rounds < 1 {
		return p, fmt.Errorf("-rounds is %d, and must be at least 1", p.rounds)
	}
	if p.sides, err = parseSides(*only); err != nil {
		return p, err
	}
	if p.procs, err = parseProcs(*procs); err != nil {
		return p, err
	}
	if p.workloads, err = choose(*pattern, p.sides); err != nil {
		return p, err
	}
	if p.quick {
		p.rounds, p.procs = 1, p.procs[:1]
	}
	return p, p.placeProfiles()
}

func parseSides(text string) ([]side, error) {
	switch s := side(strings.ToLower(strings.TrimSpace(text))); s {
	case "":
		return []side{ours, peer, etcd}, nil
	case ours, peer, etcd:
		return []side{s}, nil
	default:
		return nil, fmt.Errorf("-side is %q, and must be %s, %s or %s", text, ours, peer, etcd)
	}
}

func parseProcs(text string) (procs []int, err error) {
	for field := range strings.SplitSeq(text, ",") {
		n, err := strconv.Atoi(strings.TrimSpace(field))
		if err != nil || n < 1 {
			return nil, fmt.Errorf("-procs is %q, and must be positive numbers such as 2,8", text)
		}
		if !slices.Contains(procs, n) {
			procs = append(procs, n)
		}
	}
	return procs, nil
}

func choose(pattern string, sides []side) ([]workload, error) {
	match, err := regexp.Compile(pattern)
	if err != nil {
		return nil, fmt.Errorf("-run: %w", err)
	}
	chosen := slices.DeleteFunc(workloads(), func(w workload) bool {
		group, _, grouped := strings.Cut(w.name, "/")
		unasked := grouped && !strings.Contains(pattern, group)
		return unasked || !match.MatchString(w.name) || !slices.ContainsFunc(sides, w.runsOn)
	})
	if len(chosen) == 0 {
		return nil, fmt.Errorf("no workload of %v matches %q: see -list, and -list -run 'long|wide|etcd'", sides, pattern)
	}
	return chosen, nil
}

// placeProfiles makes their paths absolute, because a run has its own directory.
func (p *plan) placeProfiles() (err error) {
	for _, path := range []*string{&p.profiles.CPU, &p.profiles.Memory, &p.profiles.Trace} {
		if *path == "" {
			continue
		}
		if len(p.workloads) > 1 || len(p.sidesOf(p.workloads[0])) > 1 || len(p.procsOf(p.workloads[0])) > 1 || p.rounds > 1 {
			return errors.New("a profile is of one run: give -run one workload, and -side, -rounds 1 and one -procs")
		}
		if *path, err = filepath.Abs(*path); err != nil {
			return err
		}
	}
	return nil
}
