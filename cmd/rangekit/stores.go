package main

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/spf13/cobra"

	"github.com/rangekit/rangekit"
	"github.com/rangekit/rangekit/rangedesc"
)

// storeJSON is rangekit.StoreInfo under its names in JSON.
type storeJSON struct {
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

func storesCommand(e env) *cobra.Command {
	return e.verb(&cobra.Command{
		Use:   "stores",
		Short: "List every store that has ever joined",
		Long: `List every store that has ever joined. PROTOCOL is the newest that its node speaks,
and MACHINE the version of its node's state machine.`,
		Args: takes(0, 0),
	}, func(ctx context.Context, c *client, _ []string) error {
		stores, err := c.Stores(ctx)
		if err != nil {
			return err
		}
		rows := []string{"STORE\tNODE\tADDRESS\tLOCALITY\tPROTOCOL\tMACHINE\tREPLICAS\tLEADERS\tDATA\tFREE\tSTATE"}
		for _, s := range stores {
			rows = append(rows, row(s.ID, s.Node, cmp.Or(s.Addr, "-"), cmp.Or(s.Locality, "-"),
				s.Protocol, fmt.Sprint("v", s.MachineVersion), s.Replicas, s.Leaders,
				humanize.IBytes(uint64(s.Bytes)), humanize.IBytes(s.Available), storeState(s)))
		}
		c.report(each(stores, func(s rangekit.StoreInfo) storeJSON { return storeJSON(s) }), rows...)
		return nil
	})
}

func storeState(s rangekit.StoreInfo) string {
	state := "live"
	if s.Dead {
		state = "dead"
	} else if !s.Live {
		state = "down"
	}
	if s.Draining {
		state += ", draining"
	}
	if s.Live && s.CertificateExpiresSoon() {
		state += ", certificate expires " + humanize.Time(s.CertificateExpires)
	}
	if s.Failure != "" {
		state += ": " + s.Failure
	}
	return state
}
