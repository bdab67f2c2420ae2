package main

import (
	"context"
	"errors"
	"fmt"
	"os/exec"
	"path/filepath"
	"strings"

	etcdclient "go.etcd.io/etcd/client/v3"
)

const (
	// etcdSource is the module that builds etcd, from the benchmark's own directory.
	etcdSource = "testdata/etcd"
	// etcdProgram is where a job finds it, from the job's directory.
	etcdProgram = "./etcd"
)

// buildEtcd puts the program in a job's directory. After the first time, it only links.
func buildEtcd(ctx context.Context, dir string) error {
	program, err := filepath.Abs(filepath.Join(dir, etcdProgram))
	if err != nil {
		return err
	}
	out, err := exec.CommandContext(ctx, "go", "build", "-C", etcdSource, "-buildvcs=false", "-o", program, ".").CombinedOutput()
	if err != nil {
		return fmt.Errorf("building etcd, which needs the working directory to be bench: %w\n%s", err, out)
	}
	return nil
}

// etcdCluster is a process for each member, on default settings. Calls go straight to the
// leader, as those of rangekit's client do. It has one range, which cannot move.
type etcdCluster struct {
	servers servers
	members []*etcdclient.Client // Each dials one member alone.
	leader  *etcdclient.Client   // One of members.
}

func openEtcd(hosts int) (*etcdCluster, error) {
	addresses, err := freeAddresses(2 * hosts)
	if err != nil {
		return nil, err
	}
	clientURL := func(host int) string { return "http://" + addresses[host] }
	peerURL := func(host int) string { return "http://" + addresses[hosts+host] }
	var founders []string
	for host := range hosts {
		founders = append(founders, hostDir(host)+"="+peerURL(host))
	}
	c := &etcdCluster{}
	for host := range hosts {
		err := c.servers.start(exec.Command(etcdProgram,
			"--name", hostDir(host), "--data-dir", hostDir(host), "--log-level", "error",
			"--listen-client-urls", clientURL(host), "--advertise-client-urls", clientURL(host),
			"--listen-peer-urls", peerURL(host), "--initial-advertise-peer-urls", peerURL(host),
			"--initial-cluster", strings.Join(founders, ",")))
		if err != nil {
			return nil, err
		}
		member, err := etcdclient.New(etcdclient.Config{Endpoints: []string{clientURL(host)}})
		if err != nil {
			return nil, err
		}
		c.members = append(c.members, member)
	}
	return c, c.Settle()
}

func (c *etcdCluster) Create(starts [][]byte) error {
	if len(starts) != 1 {
		return errors.New("etcd has only one range")
	}
	return nil
}

// Settle waits for every member to apply all that is committed, and finds the leader.
func (c *etcdCluster) Settle() error {
	ctx, cancel := context.WithTimeout(background, patience)
	defer cancel()
	c.leader = nil
	for _, member := range c.members {
		if _, err := member.Get(ctx, string(keyOf(0))); err != nil {
			return err
		}
		status, err := member.Status(ctx, member.Endpoints()[0])
		if err != nil {
			return err
		}
		if status.Leader == status.Header.MemberId {
			c.leader = member
		}
	}
	if c.leader == nil {
		return errors.New("no member of etcd leads")
	}
	return nil
}

func (c *etcdCluster) Sleep() error { return errors.ErrUnsupported }

func (c *etcdCluster) Move([]byte, role) error { return errors.ErrUnsupported }

func (c *etcdCluster) Put(key, value []byte) error {
	_, err := c.leader.Put(background, string(key), string(value))
	return err
}

func (c *etcdCluster) Get(key []byte) ([]byte, error) {
	got, err := c.leader.Get(background, string(key))
	if err != nil || len(got.Kvs) == 0 {
		return nil, err
	}
	return got.Kvs[0].Value, nil
}

func (c *etcdCluster) Scan(visit func(key, value []byte) error) error {
	if err := c.check(); err != nil {
		return err
	}
	for from := "\x00"; ; {
		page, err := c.leader.Get(background, from, etcdclient.WithFromKey(), etcdclient.WithLimit(4096))
		if err != nil {
			return err
		}
		for _, pair := range page.Kvs {
			if err := visit(pair.Key, pair.Value); err != nil {
				return err
			}
		}
		if !page.More {
			return nil
		}
		from = string(page.Kvs[len(page.Kvs)-1].Key) + "\x00"
	}
}

// check compares the members' hashes of all their data.
func (c *etcdCluster) check() error {
	if err := c.Settle(); err != nil {
		return err
	}
	hashes := map[uint32]bool{}
	for _, member := range c.members {
		got, err := member.HashKV(background, member.Endpoints()[0], 0)
		if err != nil {
			return err
		}
		hashes[got.Hash] = true
	}
	if len(hashes) > 1 {
		return errors.New("the members of etcd differ")
	}
	return nil
}

func (c *etcdCluster) Close() (err error) {
	for _, member := range c.members {
		err = errors.Join(err, member.Close())
	}
	return errors.Join(err, c.servers.stop())
}
