package main

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/cockroachdb/errors"
	"github.com/dustin/go-humanize"
	"github.com/spf13/cobra"

	"github.com/rangekit/rangekit"
	"github.com/rangekit/rangekit/internal/diagnosis"
	"github.com/rangekit/rangekit/rangedesc"
)

// storeInfoJSON is rangekit.StoreInfo under its names in JSON.
type storeInfoJSON struct {
	ID                 rangedesc.StoreID `json:"store"`
	Node               rangedesc.NodeID  `json:"node"`
	Addr               string            `json:"addr"`
	Locality           string            `json:"locality"`
	Live               bool              `json:"live"`
	Dead               bool              `json:"dead"`
	Draining           bool              `json:"draining"`
	Retired            bool              `json:"retired,omitempty"`
	Failure            string            `json:"failure,omitempty"`
	DrainFrom          int               `json:"drain_from,omitempty"`
	Version            string            `json:"version,omitempty"`
	Protocol           int               `json:"protocol"`
	MachineVersion     int               `json:"machine_version"`
	CertificateExpires time.Time         `json:"certificate_expires,omitzero"`
	Replicas           int               `json:"replicas"`
	Leaders            int               `json:"leaders"`
	Bytes              int64             `json:"bytes"`
	Capacity           uint64            `json:"capacity"`
	Available          uint64            `json:"available"`
	Load               rangekit.Load     `json:"load,omitzero"`
}

// storeJSON is a store with its diagnosis.
type storeJSON struct {
	storeInfoJSON
	State     string `json:"state"`
	Ranges    int    `json:"ranges"`
	LastHeard bool   `json:"last_heard,omitempty"`
	Advice    string `json:"advice,omitempty"`
}

func storeAsJSON(s *diagnosis.Store) storeJSON {
	return storeJSON{storeInfoJSON(s.StoreInfo), s.State.String(), s.Ranges, !s.Live, s.Advice()}
}

const lastHeardLegend = "Figures in parentheses are the last heard."

func storesCommand(e env) *cobra.Command {
	return e.verb(&cobra.Command{
		Use:   "stores",
		Short: "List the stores, with the state of each and how far it has drained",
		Long: `List the stores. VERSION is that of rangekit on its node, PROTOCOL the newest that the node
speaks, and MACHINE the version of its state machine. ` + lastHeardLegend + `
What to do about any store follows on stderr.`,
		Args: takes(0, 0),
	}, func(ctx context.Context, c *client, _ []string) error {
		status, err := c.Status(ctx, rangedesc.Span{})
		if err != nil {
			return errors.WithHint(err, adviceNoStatus)
		}
		stores := diagnosis.Of(status).Stores
		rows := []string{"STORE\tNODE\tADDRESS\tLOCALITY\tVERSION\tPROTOCOL\tMACHINE\tREPLICAS\tLEADERS\tDATA\tFREE\tSTATE"}
		for _, s := range stores {
			rows = append(rows, row(s.ID, s.Node, cmp.Or(s.Addr, "-"), cmp.Or(s.Locality, "-"),
				cmp.Or(s.Version, "-"), s.Protocol, fmt.Sprint("v", s.MachineVersion), replicaCount(s), heard(s, s.Leaders),
				heard(s, bytesText(s.Bytes)), heard(s, humanize.IBytes(s.Available)), storeState(s)))
		}
		c.report(each(stores, storeAsJSON), rows...)
		if c.json {
			return nil
		}
		if slices.ContainsFunc(stores, hasOldFigures) {
			c.warnf(lastHeardLegend)
		}
		for _, s := range stores {
			if advice := s.Advice(); advice != "" {
				c.warnf("%v: %s", s.ID, advice)
			}
		}
		return nil
	})
}

// hasOldFigures reports whether a store's figures are the last heard, and worth showing.
// Those of one that has been emptied are known to be wrong.
func hasOldFigures(s *diagnosis.Store) bool { return s.State.Failure() && s.Capacity > 0 }

// heard shows a figure that only the store itself can give.
func heard[T int | string](s *diagnosis.Store, figure T) string {
	switch {
	case s.Live:
		return fmt.Sprint(figure)
	case hasOldFigures(s):
		return fmt.Sprintf("(%v)", figure)
	default:
		return "-"
	}
}

// replicaCount goes by the ranges' descriptors where the store's own count is out of date.
func replicaCount(s *diagnosis.Store) string {
	switch {
	case s.State == diagnosis.Live:
		return fmt.Sprint(s.Replicas)
	case s.MayHaveMore:
		return fmt.Sprint(s.Ranges, "+")
	default:
		return fmt.Sprint(s.Ranges)
	}
}

func storeState(s *diagnosis.Store) string {
	state := s.Summary()
	if s.NearlyFull() {
		state += ", disk nearly full"
	}
	if s.Live && s.CertificateExpiresSoon() {
		state += ", certificate expires " + humanize.Time(s.CertificateExpires)
	}
	if s.Failure != "" {
		state += ": " + diagnosis.Clip(s.Failure)
	}
	return state
}
