package main

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/cockroachdb/pebble/v2"
	"github.com/lni/dragonboat/v4"
	"github.com/lni/dragonboat/v4/config"
	"github.com/lni/dragonboat/v4/logger"
	"github.com/lni/dragonboat/v4/raftio"
	"golang.org/x/sync/errgroup"
)

const (
	electionTimeout = time.Second
	// patience bounds each wait for Dragonboat or etcd.
	patience = time.Minute
)

// tuning is the settings of Dragonboat that differ between workloads.
type tuning struct {
	rtt     uint64   // RTTMillisecond: the length of a tick. Each tick has a heartbeat.
	queues  int      // The length of each replica's queues, if not the default.
	env     []string // For the Go runtime.
	quiesce bool
	// startFirst starts a new replica before adding it. Otherwise the two overlap.
	startFirst bool
	// resendAfter is when to give up on a request and send it again, as Dragonboat says
	// nothing of one that is lost with its leader. It defaults to five seconds.
	resendAfter time.Duration
}

// writeSoftSettings writes the file that Dragonboat reads from its working directory
// as the process starts.
func (t tuning) writeSoftSettings(dir string) error {
	if t.queues == 0 {
		return nil
	}
	const form = `{"IncomingProposalQueueLength": %[1]d, "IncomingReadIndexQueueLength": %[1]d, "ReceiveQueueLength": %[1]d}`
	return os.WriteFile(filepath.Join(dir, "dragonboat-soft-settings.json"), fmt.Appendf(nil, form, t.queues), 0o600)
}

// dragonboatCluster has a shard for each range.
type dragonboatCluster struct {
	tuning
	hosts    []*host
	starts   [][]byte
	shards   []*shard // A shard's ID is its index plus one.
	cleanUps errgroup.Group
}

// host is a NodeHost, and the Pebble that its state machines share.
type host struct {
	*dragonboat.NodeHost
	db *pebble.DB
}

func openDragonboat(hosts int, t tuning) (*dragonboatCluster, error) {
	for _, name := range []string{"config", "dragonboat", "logdb", "pebblekv", "raft", "raftpb", "registry", "rsm", "transport"} {
		logger.GetLogger(name).SetLevel(logger.ERROR)
	}
	t.resendAfter = cmp.Or(t.resendAfter, 5*time.Second)
	c := &dragonboatCluster{tuning: t}
	for i := range hosts {
		h, err := c.openHost(hostDir(i))
		if err != nil {
			return nil, err
		}
		c.hosts = append(c.hosts, h)
	}
	return c, nil
}

// openHost uses one shard of the engine and of the log, so that all groups share a sync.
func (c *dragonboatCluster) openHost(dir string) (*host, error) {
	db, err := pebble.Open(filepath.Join(dir, "data"), pebbleOptions())
	if err != nil {
		return nil, err
	}
	free, err := freeAddresses(1)
	if err != nil {
		return nil, err
	}
	log := config.GetDefaultLogDBConfig()
	log.Shards = 1
	nh, err := dragonboat.NewNodeHost(config.NodeHostConfig{
		NodeHostDir:       filepath.Join(dir, "raft"),
		RaftAddress:       free[0],
		RTTMillisecond:    c.rtt,
		RaftEventListener: c,
		Expert: config.ExpertConfig{
			Engine: config.EngineConfig{ExecShards: 1, CommitShards: 1, ApplyShards: 1, SnapshotShards: 16, CloseShards: 4},
			LogDB:  log,
		},
	})
	return &host{nh, db}, err
}

// LeaderUpdated implements raftio.IRaftEventListener.
func (c *dragonboatCluster) LeaderUpdated(info raftio.LeaderInfo) {
	c.shards[info.ShardID-1].heard(info.Term, info.LeaderID)
}

func (c *dragonboatCluster) shardOf(key []byte) *shard { return c.shards[rangeOf(c.starts, key)] }

func (c *dragonboatCluster) Create(starts [][]byte) error {
	c.starts = starts
	for i := range starts {
		c.shards = append(c.shards, newShard(c, uint64(i+1)))
	}
	members := map[uint64]dragonboat.Target{}
	for _, r := range c.shards[0].members {
		members[r.id] = r.host.RaftAddress()
	}
	// A host starts its replicas one at a time, under a lock.
	return each(voters, voters, func(_ *client, i int) error {
		for _, s := range c.shards {
			if err := s.start(s.members[i], members); err != nil {
				return err
			}
		}
		return nil
	})
}

// Settle waits for leaders. If there is a spare host to move to, it also compacts the
// logs, so that a move has only to stream a snapshot.
func (c *dragonboatCluster) Settle() error {
	return each(len(c.shards), 64, func(_ *client, i int) error {
		s := c.shards[i]
		for _, r := range s.members {
			if err := s.catchUp(r); err != nil {
				return err
			}
			if len(c.hosts) > voters {
				if err := s.compact(r); err != nil {
					return err
				}
			}
		}
		return nil
	})
}

// Sleep goes by the clock, since Dragonboat has no event for it. A shard quiesces
// after twenty election timeouts.
func (c *dragonboatCluster) Sleep() error {
	time.Sleep(21 * electionTimeout)
	return nil
}

func (c *dragonboatCluster) Put(key, value []byte) error {
	return c.shardOf(key).propose(slices.Concat(key, value))
}

func (c *dragonboatCluster) Get(key []byte) ([]byte, error) { return c.shardOf(key).read(key) }

func (c *dragonboatCluster) Move(key []byte, which role) error { return c.shardOf(key).move(which) }

func (c *dragonboatCluster) Scan(visit func(key, value []byte) error) error {
	if err := each(len(c.shards), 64, func(_ *client, i int) error { return c.shards[i].check() }); err != nil {
		return err
	}
	for _, s := range c.shards {
		if err := s.members[0].scan(visit); err != nil {
			return err
		}
	}
	return nil
}

func (c *dragonboatCluster) Close() error {
	return errors.Join(c.cleanUps.Wait(), each(len(c.hosts), len(c.hosts), func(_ *client, i int) error {
		c.hosts[i].Close()
		return c.hosts[i].db.Close()
	}))
}
