package main

import (
	"context"
	"strings"
	"sync"
	"time"

	"github.com/cockroachdb/errors"
	"github.com/spf13/cobra"

	"github.com/rangekit/rangekit"
	"github.com/rangekit/rangekit/internal/diagnosis"
	"github.com/rangekit/rangekit/rangedesc"
)

// surveyTimeout bounds one look at the cluster, so that top goes on asking while nodes hang.
const surveyTimeout = 10 * time.Second

func topCommand(e env) *cobra.Command {
	interval := duration(2 * time.Second)
	var once bool
	cmd := e.verb(&cobra.Command{
		Use:   "top",
		Short: "Show load, lag, disks, versions and certificates, and keep them up to date",
		Long: `Show the hottest stores and ranges, replicas that are behind, disk use, versions, the expiry of
certificates, and a heat map of the last hour. LOAD is a cost each second: a read is 1, a write 2,
and as much again for each 16 KiB. It needs no quorum and wakes no range.

On a terminal it refreshes until q, Ctrl-C or --timeout. Otherwise it prints once.`,
		Args: func(cmd *cobra.Command, args []string) error {
			if time.Duration(interval) < 100*time.Millisecond {
				return misuse(cmd, errors.New("--interval must be 100ms or more"))
			}
			return takes(0, 0)(cmd, args)
		},
	}, func(ctx context.Context, c *client, _ []string) error {
		if c.terminal != nil && !once && !c.json {
			return c.showLive(ctx, time.Duration(interval))
		}
		s, err := c.survey(ctx)
		switch {
		case err != nil:
			return errors.WithHint(err, adviceNoStatus)
		case c.json:
			c.printJSON(s.json(c.encoding))
		default:
			c.printf("%s\n", strings.Join(frame{survey: s, encoding: c.encoding}.whole(), "\n"))
		}
		return nil
	})
	cmd.Flags().Var(&interval, "interval", "how long to wait between refreshes")
	cmd.Flags().BoolVar(&once, "once", false, "print once, on a terminal too")
	return cmd
}

// survey is one look at the cluster. Nothing changes it once it is made.
type survey struct {
	*diagnosis.Cluster
	time       time.Time
	protocol   int
	history    []rangekit.LoadSample
	historyErr error // The rest is worth showing without the history.
}

func (c *client) survey(ctx context.Context) (*survey, error) {
	ctx, cancel := context.WithTimeout(ctx, surveyTimeout)
	defer cancel()
	s := new(survey)
	var asking sync.WaitGroup
	asking.Go(func() { s.history, s.historyErr = c.LoadHistory(ctx) })
	status, err := c.Status(ctx, rangedesc.Span{})
	asking.Wait()
	if err != nil {
		return nil, err
	}
	s.Cluster, s.time, s.protocol = diagnosis.Of(status), time.Now(), status.Protocol
	return s, nil
}

// surveyResult is a survey, or why there is none.
type surveyResult struct {
	survey *survey
	err    error
}

// poll sends a result for each survey, until ctx ends.
func (c *client) poll(ctx context.Context, interval time.Duration, results chan<- surveyResult) {
	for {
		s, err := c.survey(ctx)
		select {
		case results <- surveyResult{s, err}:
		case <-ctx.Done():
			return
		}
		select {
		case <-time.After(interval):
		case <-ctx.Done():
			return
		}
	}
}

// showLive keeps the latest survey on the terminal. It draws by its own clock, so that it
// follows the terminal's size and counts the age of its data while a survey hangs.
func (c *client) showLive(ctx context.Context, interval time.Duration) error {
	var polling sync.WaitGroup
	defer polling.Wait()
	ctx, quit := context.WithCancel(ctx)
	defer quit()
	restore, err := c.terminal.open(quit)
	if err != nil {
		return err
	}
	defer restore()
	results := make(chan surveyResult)
	polling.Go(func() { c.poll(ctx, interval, results) })

	const patience = 3 * time.Second // How long a survey may take before its forerunner counts as old.
	var shown frame
	next := frame{encoding: c.encoding}
	ticks := time.Tick(200 * time.Millisecond)
	for {
		next.width, next.height = c.terminal.size()
		next.age = 0
		if next.survey != nil && (next.failure != "" || time.Since(next.time) > interval+patience) {
			next.age = max(time.Since(next.time).Round(time.Second), time.Second)
		}
		if next != shown {
			shown = next
			c.terminal.draw(shown.fitted(), shown.height)
		}
		select {
		case <-ctx.Done():
			return nil // That is how it is meant to end.
		case <-ticks:
		case result := <-results:
			next.failure = errorText(result.err)
			if result.err == nil {
				next.survey = result.survey
			}
		}
	}
}
