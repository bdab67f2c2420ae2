package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"

	"github.com/rangekit/rangekit"
	"github.com/rangekit/rangekit/rangedesc"
)

// nodeVariable holds a nodeJob, in the environment of the process that is to be the node.
const nodeVariable = "RANGEKIT_BENCH_NODE"

// nodeJob is a rangekit node to run in a process of its own.
type nodeJob struct {
	Host int
	Join []string
}

// servers are child processes. Each ends when its standard input does, so none outlives
// this process, however that ends.
type servers struct {
	commands []*exec.Cmd
	inputs   []io.Closer
}

func (s *servers) start(command *exec.Cmd) error {
	command.Stderr = os.Stderr
	input, err := command.StdinPipe()
	if err != nil {
		return err
	}
	if err := command.Start(); err != nil {
		return err
	}
	s.commands, s.inputs = append(s.commands, command), append(s.inputs, input)
	return nil
}

func (s *servers) stop() (err error) {
	for i, command := range s.commands {
		err = errors.Join(err, s.inputs[i].Close(), command.Wait())
	}
	return err
}

// freeAddresses returns distinct addresses on loopback, for servers that cannot choose their own.
func freeAddresses(n int) (addresses []string, err error) {
	for range n {
		free, listenErr := net.Listen("tcp", "127.0.0.1:0")
		if listenErr != nil {
			return nil, listenErr
		}
		defer func() { err = errors.Join(err, free.Close()) }()
		addresses = append(addresses, free.Addr().String())
	}
	return addresses, nil
}

// rangekitProcesses is a rangekitCluster with no node in this process, only a dialled client.
type rangekitProcesses struct {
	rangekitCluster
	servers servers
}

func openRangekitProcesses(hosts int) (*rangekitProcesses, error) {
	if err := rangekit.Init(hostDir(0)); err != nil {
		return nil, err
	}
	c := &rangekitProcesses{dials: true}
	var addresses []string
	for host := range hosts {
		address, err := c.startNode(nodeJob{host, addresses})
		if err != nil {
			return nil, fmt.Errorf("node %d: %w", host, err)
		}
		addresses = append(addresses, address)
	}
	var err error
	if c.dialled, err = rangekit.Dial(background, rangekit.DialOptions{Addrs: addresses}); err != nil {
		return nil, err
	}
	return c, c.placeFirstRange()
}

// startNode returns the node's address once it is open, and notes its store.
func (c *rangekitProcesses) startNode(j nodeJob) (address string, err error) {
	command, err := selfWith(background, nodeVariable, j)
	if err != nil {
		return "", err
	}
	output, err := command.StdoutPipe()
	if err != nil {
		return "", err
	}
	if err := c.servers.start(command); err != nil {
		return "", err
	}
	var opened openedNode
	err = json.NewDecoder(output).Decode(&opened)
	c.stores = append(c.stores, opened.Store)
	return opened.Address, err
}

// openedNode is what a node's process prints once it is open.
type openedNode struct {
	Address string
	Store   rangedesc.StoreID
}

// runNode is the child's half of startNode.
func runNode(text string) error {
	var j nodeJob
	if err := json.Unmarshal([]byte(text), &j); err != nil {
		return fmt.Errorf("%s: %w", nodeVariable, err)
	}
	o := nodeOptions(j.Host)
	o.Join = j.Join
	node, err := rangekit.Open(background, o)
	if err != nil {
		return err
	}
	err = json.NewEncoder(os.Stdout).Encode(openedNode{node.Addr(), node.StoreIDs()[0]})
	if err == nil {
		_, err = io.Copy(io.Discard, os.Stdin)
	}
	return errors.Join(err, node.Close())
}

func (c *rangekitProcesses) Close() error {
	return errors.Join(c.rangekitCluster.Close(), c.servers.stop())
}
