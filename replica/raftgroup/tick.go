package raftgroup

import "github.com/rangekit/rangekit/replica"

// Load is what the driver's owner has in hand for the replica, at a tick.
type Load struct {
	// Busy says that it has requests or writes under way, so the group must not sleep.
	Busy bool
	// Stuck says that applying the log has made no progress for seconds. Such a replica
	// passes its leadership on, and its leader does without it.
	Stuck bool
	// NoElection says that the owner has as many elections under way as it can bear.
	// One that is due then waits for a later tick. See Driver.Electing.
	NoElection bool
	// Stored is the applied index that a restart would find. The log after it is kept.
	Stored uint64
}

// Tick advances the group's clock. It may start an election or a hand-over, truncate the log,
// start a snapshot for a follower that the log no longer reaches, or put the group to sleep.
func (d *Driver) Tick(load Load) {
	d.Drain()
	if d.stopped != nil {
		return
	}
	defer d.haltOnPanic()
	d.own.stuck = load.Stuck
	d.own.unapplied.note(d.applied.Index, d.hard.Commit)
	rested := !load.Busy && d.applied.Index == d.last
	if d.isLeader() {
		d.tickLeader(load, rested)
	} else {
		d.tickFollower(load, rested)
	}
	d.truncate(load.Stored)
}

func (d *Driver) tickLeader(load Load, rested bool) {
	d.sleep.silent = 0
	if load.Busy && !d.answered(d.probes) {
		d.sendProbe()
	}
	d.surveyFollowers()
	d.tickHandOver()
	d.tickLeaderSleep(rested)
	if !d.sleep.asleep {
		d.stepped = true
		d.raft().Tick() // Only a leader's Raft is ticked: see election.
	}
}

func (d *Driver) tickFollower(load Load, rested bool) {
	const twoHeartbeats = 5 // Ticks, with one to spare.
	if load.Stuck && d.replica != nil {
		d.replica.Stuck()
	}
	d.own.isolated = !d.state.Desc.HasQuorum(d.live)
	d.sleep.silent++
	d.sleep.idle++
	// An uninitialised replica stays awake: only its ticks can show that no leader wants it.
	d.sleep.asleep = d.replica != nil && (rested && d.sleep.under != 0 && d.leaderStands() || !load.Busy && d.stranded())
	if d.sleep.asleep {
		return
	}
	if d.sleep.silent%electionTicks == twoHeartbeats {
		d.wakeLeader()
	}
	if d.sleep.silent >= electionTicks && d.leader != 0 {
		d.forgetLeader()
	}
	// It would not be elected without a live quorum, and could not serve if it is behind.
	unlikely := d.sleep.silent >= electionTicks && (d.own.isolated || d.judge(d.self, d.Condition()) >= replica.Behind)
	due := d.election.tick(unlikely)
	votes := d.replica != nil && (d.self.Type.VotesBefore() || d.self.Type.VotesAfter())
	if due && votes && !load.NoElection && !d.manualElections && d.mayCampaign() {
		d.campaign = true
		d.advanceCampaign()
	}
}

// forgetLeader frees a follower to vote for another at once.
func (d *Driver) forgetLeader() {
	_ = d.raft().ForgetLeader() // It cannot fail.
}

// Silent returns for how many ticks the replica has neither led nor heard from a leader.
func (d *Driver) Silent() int { return d.sleep.silent }
