package main

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"os"
	"os/exec"
	"runtime"
	"slices"
	"time"
)

const (
	// jobVariable holds a job, in the environment of the process that is to run it.
	jobVariable = "RANGEKIT_BENCH_JOB"
	jobTimeout  = 15 * time.Minute
)

// job is one run of one workload on one side.
type job struct {
	Workload string
	Side     side
	Quick    bool
	Profiles profiles
}

// figures are what a run records, by name.
type figures map[string]float64

// series names the runs that share a median.
type series struct {
	workload string
	side     side
	procs    int
}

type results map[series][]figures

func (p plan) sidesOf(w workload) []side {
	return slices.DeleteFunc(slices.Clone(p.sides), func(s side) bool { return !w.runsOn(s) })
}

func (p plan) procsOf(w workload) []int {
	if w.procs != 0 {
		return []int{w.procs}
	}
	return p.procs
}

// run goes on past a workload that fails, and keeps none of its figures.
func (p plan) run(ctx context.Context) (results, error) {
	got := results{}
	var failures []error
	for _, w := range p.workloads {
		runs, err := p.runRounds(ctx, w)
		if ctx.Err() != nil {
			return got, context.Cause(ctx)
		}
		maps.Copy(got, runs)
		failures = append(failures, err)
	}
	return got, errors.Join(failures...)
}

// turns returns the next round. It alternates the sides, because a disk's speed drifts.
func (p plan) turns(w workload, got results) (turns []series) {
	if len(got) > 0 && !p.thorough && !w.noisy {
		for _, s := range p.sidesOf(w) {
			turns = append(turns, got.best(w, s))
		}
		return turns
	}
	for _, procs := range p.procsOf(w) {
		for _, s := range p.sidesOf(w) {
			if s != peer || p.thorough || procs >= min(w.crawlsBelow, slices.Max(p.procs)) {
				turns = append(turns, series{w.name, s, procs})
			}
		}
	}
	return turns
}

func (p plan) runRounds(ctx context.Context, w workload) (results, error) {
	rounds := p.rounds
	if w.slow && !p.thorough {
		rounds = 1
	}
	got := results{}
	for range rounds {
		for _, turn := range p.turns(w, got) {
			began := time.Now()
			label := fmt.Sprintf("%s, %s, GOMAXPROCS=%d", w.name, turn.side, turn.procs)
			f, err := p.spawn(ctx, w, turn)
			if err != nil {
				fmt.Fprintf(os.Stderr, "%s: failed\n", label)
				return nil, fmt.Errorf("%s: %w", label, err)
			}
			fmt.Fprintf(os.Stderr, "%s: %s (took %.1f s)\n", label, w.summary(f), time.Since(began).Seconds())
			got[turn] = append(got[turn], f)
		}
	}
	return got, nil
}

// spawn runs a job in a new process, whose working directory holds its data.
func (p plan) spawn(ctx context.Context, w workload, turn series) (f figures, err error) {
	dir, err := os.MkdirTemp(p.dir, "rangekit-bench-")
	if err != nil {
		return nil, err
	}
	defer func() { err = errors.Join(err, os.RemoveAll(dir)) }()

	ctx, cancel := context.WithTimeout(ctx, jobTimeout)
	defer cancel()
	var log bytes.Buffer
	child, err := selfWith(ctx, jobVariable, job{w.name, turn.side, p.quick, p.profiles})
	if err != nil {
		return nil, err
	}
	child.Dir, child.Stderr = dir, &log
	child.Env = append(child.Env, fmt.Sprint("GOMAXPROCS=", turn.procs))
	switch turn.side {
	case peer:
		child.Env = append(child.Env, w.tuning.env...)
		err = w.tuning.writeSoftSettings(dir)
	case etcd:
		err = buildEtcd(ctx, dir)
	}
	if err != nil {
		return nil, err
	}
	out, err := child.Output()
	if err != nil {
		return nil, fmt.Errorf("%w\n%s", errors.Join(ctx.Err(), err), &log)
	}
	err = json.Unmarshal(out, &f)
	return f, err
}

// selfWith returns a command that runs this program, with its orders as JSON in a variable.
func selfWith(ctx context.Context, variable string, orders any) (*exec.Cmd, error) {
	self, err := os.Executable()
	if err != nil {
		return nil, err
	}
	text, err := json.Marshal(orders)
	if err != nil {
		return nil, err
	}
	command := exec.CommandContext(ctx, self)
	command.Env = append(os.Environ(), variable+"="+string(text))
	return command, nil
}

// runJob is the child's half of spawn. It prints figures only if the data is right.
func runJob(text string) error {
	runtime.MemProfileRate = 0 // Until the measured phase.
	var j job
	if err := json.Unmarshal([]byte(text), &j); err != nil {
		return fmt.Errorf("%s: %w", jobVariable, err)
	}
	w, found := workloadNamed(j.Workload)
	if !found || !w.runsOn(j.Side) {
		return fmt.Errorf("%s has no workload %q", j.Side, j.Workload)
	}
	t := &trial{job: j, figures: figures{}}
	var err error
	switch {
	case j.Side == peer:
		t.cluster, err = openDragonboat(w.hosts, *w.tuning)
	case j.Side == etcd:
		t.cluster, err = openEtcd(w.hosts)
	case w.processes:
		t.cluster, err = openRangekitProcesses(w.hosts)
	default:
		t.rangekit, err = openRangekit(w.hosts, w.dialled)
		t.cluster = t.rangekit
	}
	if err != nil {
		return fmt.Errorf("open: %w", err)
	}
	if err := w.run(t); err != nil {
		return err
	}
	if err := t.data.verify(t.Scan); err != nil {
		return fmt.Errorf("verify: %w", err)
	}
	if err := t.Close(); err != nil {
		return fmt.Errorf("close: %w", err)
	}
	return json.NewEncoder(os.Stdout).Encode(t.figures)
}
