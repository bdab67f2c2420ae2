package main

import (
	"crypto/x509"
	"io/fs"
	"strings"
	"time"

	"github.com/cockroachdb/errors"
	"github.com/spf13/cobra"
)

// certifier is the directory and the flags of a subcommand of certs.
type certifier struct {
	env
	dir  certDir
	days int
	json bool
}

func certsCommand(e env) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "certs",
		Short: "Make a cluster's certificate authority, and certificates for its nodes and clients",
		Long: `Make a cluster's certificate authority, and certificates for its nodes and clients.
They are files in DIR, for --ca, --cert and --key. No key is ever replaced.

Give each node and client ca.crt and its own two files. Keep ca.key from them all:
whoever has it can join the cluster.`,
		Example: `  rangekit certs init tls
  rangekit certs node tls node1 node1.example 127.0.0.1
  rangekit certs client tls app
  rangekit certs renew tls node1`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error { return cmd.Help() },
	}
	add := func(use, short string, args cobra.PositionalArgs, days int, do func(certifier, []string) error) {
		c := certifier{env: e}
		sub := &cobra.Command{Use: use, Short: short, Args: args, RunE: func(sub *cobra.Command, args []string) error {
			if args[0] == "" {
				return misuse(sub, errors.New("DIR is empty"))
			}
			c.dir = certDir(args[0])
			return do(c, args[1:])
		}}
		sub.Flags().IntVar(&c.days, "days", days, "it expires after `N` days, or with its authority if that is sooner")
		sub.Flags().BoolVar(&c.json, "json", false, "print JSON")
		cmd.AddCommand(sub)
	}
	add("init DIR", "Make the authority, once for the cluster", takes(1, 1), 3650, certifier.makeAuthority)
	add("node DIR NAME HOST...", "Make the key and certificate of a node that is reached at these names or addresses", takes(3, -1), 365, certifier.issue)
	add("client DIR NAME", "Make the key and certificate of a client, which cannot join as a node", takes(2, 2), 365, certifier.issue)
	add("renew DIR NAME [HOST...]", "Replace a certificate, and keep its key and, unless others are given, its hosts", takes(2, -1), 365, certifier.renew)
	return cmd
}

func (c certifier) makeAuthority([]string) error {
	template := authorityTemplate()
	if err := setLifetime(template, time.Now(), c.days); err != nil {
		return err
	}
	err := c.dir.makeAuthority(template)
	if errors.Is(err, fs.ErrExist) {
		return errorf(`%q has an authority already, which is never replaced: add to it with "rangekit certs node", or name another directory`, c.dir)
	}
	if err != nil {
		return err
	}
	c.show(authorityName, template, `Make certificates with "rangekit certs node" and "rangekit certs client". Keep ca.key private.`)
	return nil
}

// issue takes a name, and for a node its hosts.
func (c certifier) issue(args []string) error {
	name, err := parseCertificateName(args[0])
	if err != nil {
		return err
	}
	template, err := leafTemplate(name, args[1:])
	if err := join(err, setLifetime(template, time.Now(), c.days)); err != nil {
		return err
	}
	err = c.dir.issue(name, template)
	if errors.Is(err, fs.ErrExist) {
		return errorf(`%q exists, and is left as it is: renew it with "rangekit certs renew", or choose another NAME`, c.dir.certFile(name))
	}
	if err != nil {
		return err
	}
	c.show(name, template, "Give these files to --ca, --cert and --key.")
	return nil
}

// renew takes a name, and any hosts that replace those of a node.
func (c certifier) renew(args []string) error {
	name, err := parseCertificateName(args[0])
	if err != nil {
		return err
	}
	old, err := c.dir.certificate(name)
	if errors.Is(err, fs.ErrNotExist) {
		return errorf(`there is no %q to renew: make it with "rangekit certs node" or "rangekit certs client"`, c.dir.certFile(name))
	}
	if err != nil {
		return err
	}
	template, err := renewalTemplate(old, args[1:])
	if err != nil {
		return errorf("%q: %w", c.dir.certFile(name), err)
	}
	if err := setLifetime(template, time.Now(), c.days); err != nil {
		return err
	}
	if err := c.dir.renew(name, old, template); err != nil {
		return err
	}
	c.show(name, template, "Copy the certificate over the old one, wherever that is used. The key is the same, and a node needs no restart.")
	return nil
}

// show describes a certificate that has been written, and says what to do next.
func (c certifier) show(name string, cert *x509.Certificate, next string) {
	made := struct {
		CA      string    `json:"ca"`
		Cert    string    `json:"cert"`
		Key     string    `json:"key"`
		Hosts   []string  `json:"hosts,omitempty"`
		Expires time.Time `json:"expires"`
	}{c.dir.certFile(authorityName), c.dir.certFile(name), c.dir.keyFile(name), hostsOf(cert), cert.NotAfter.UTC().Truncate(time.Second)}
	if c.json {
		c.printJSON(made)
		return
	}
	rows := []string{row("ca", made.CA)}
	if !cert.IsCA {
		rows = append(rows, row("cert", made.Cert))
	}
	rows = append(rows, row("key", made.Key))
	if len(made.Hosts) > 0 {
		rows = append(rows, row("hosts", strings.Join(made.Hosts, " ")))
	}
	c.table(append(rows, row("expires", made.Expires.Format(time.DateOnly)), next))
}
