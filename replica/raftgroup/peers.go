package raftgroup

import (
	"go.etcd.io/raft/v3"
	"go.etcd.io/raft/v3/tracker"

	"github.com/rangekit/rangekit/rangedesc"
	"github.com/rangekit/rangekit/replica"
)

// maxPeers bounds the addresses kept, those of strangers included.
const maxPeers = 4 * rangedesc.MaxReplicas

// peer is another replica that is in the descriptor, or has written to this one.
type peer struct {
	rangedesc.Replica
	answers  uint64 // How often it has answered an append, a heartbeat or a probe.
	probed   uint64 // The last probe that it answered.
	pinned   bool   // A snapshot is on its way there, so the log after pinnedAt is kept.
	pinnedAt uint64
	demoted  bool // It has been more than a learner, so as one it is on its way out.
	standing
}

// reachable is false of a new learner, which hears nothing until its snapshot:
// it would only ask for one. It is false too of one that is only waiting to be removed.
func (p *peer) reachable() bool { return p.Type != rangedesc.Learner || p.filled && !p.demoted }

// setState keeps what is known of the peers that stay, and forgets the rest.
func (d *Driver) setState(state replica.State) {
	peers := make([]peer, 0, max(len(state.Desc.Replicas)-1, 0))
	for _, r := range state.Desc.Replicas {
		if r.ReplicaID == d.self.ReplicaID {
			d.self = r
			continue
		}
		var p peer
		if old := d.peer(r.ReplicaID); old != nil {
			p = *old
		}
		p.Replica = r
		p.demoted = p.demoted || r.Type != rangedesc.Learner
		peers = append(peers, p)
	}
	d.state, d.peers = state, peers
}

func (d *Driver) peer(id rangedesc.ReplicaID) *peer {
	for i := range d.peers {
		if d.peers[i].ReplicaID == id {
			return &d.peers[i]
		}
	}
	return nil
}

// meet returns the peer that sent a message. It may be one that a later descriptor has.
func (d *Driver) meet(from rangedesc.Replica) *peer {
	if p := d.peer(from.ReplicaID); p != nil {
		return p
	}
	if len(d.peers) == maxPeers {
		d.setState(d.state)
	}
	from.Type = rangedesc.Voter // So that it is answered.
	d.peers = append(d.peers, peer{Replica: from})
	return &d.peers[len(d.peers)-1]
}

// followers visits the other replicas, with what the leader knows of each.
func (d *Driver) followers(visit func(*peer, tracker.Progress)) {
	if d.node == nil {
		for i := range d.peers {
			if _, member := d.state.Desc.ByID(d.peers[i].ReplicaID); member {
				visit(&d.peers[i], d.restedProgress())
			}
		}
		return
	}
	d.node.WithProgress(func(id uint64, _ raft.ProgressType, progress tracker.Progress) {
		if p := d.peer(rangedesc.ReplicaID(id)); p != nil {
			visit(p, progress)
		}
	})
}

func (d *Driver) live(r rangedesc.Replica) bool {
	s, _ := d.env.Store(r.StoreID)
	return s.Live
}
