package raftgroup

// Load is what the driver's owner has in hand for the replica, at a tick.
type Load struct {
	// Busy says that it has requests or writes under way, so the group must not sleep.
	Busy bool
	// Stored is the applied index that a restart would find. The log after it is kept.
	Stored uint64
}

// Tick advances the group's clock. It may truncate the log, start a snapshot for a
// follower that the log no longer reaches, or put the group to sleep.
func (d *Driver) Tick(load Load) {
	d.Drain()
	if d.stopped != nil {
		return
	}
	defer d.haltOnPanic()
	rested := !load.Busy && d.applied.Index == d.last
	if d.isLeader() {
		d.tickLeader(load, rested)
	} else {
		d.tickFollower(rested)
	}
	d.truncate(load.Stored)
	switch {
	case d.sleep.asleep:
	case d.manualElections && !d.isLeader(): // Its election timer stands still.
	case d.sleep.silent >= electionTicks/2 && !d.mayCampaign():
		// Its election timer has to stand still. That must not keep it loyal to a lost leader.
		d.forgetLeaderAfter(electionTicks)
	default:
		d.stepped = true
		d.node.Tick()
	}
}

func (d *Driver) tickLeader(load Load, rested bool) {
	d.sleep.silent = 0
	d.tickHandOver()
	if load.Busy && !d.answered(d.probes) {
		d.sendProbe()
	}
	d.surveyFollowers()
	d.tickLeaderSleep(rested)
}

func (d *Driver) tickFollower(rested bool) {
	d.sleep.asleep = rested && d.sleep.under != 0 && d.leaderStands()
	d.sleep.silent++
	d.forgetLeaderAfter(2 * electionTicks) // A replica that cannot campaign would name it for ever.
	if d.sleep.silent%electionTicks == 0 {
		d.wakeLeader()
	}
}

func (d *Driver) forgetLeaderAfter(ticks int) {
	if d.sleep.silent == ticks {
		d.forgetLeader()
	}
}

// forgetLeader frees a follower to vote for another at once.
func (d *Driver) forgetLeader() {
	_ = d.node.ForgetLeader() // It cannot fail.
}

// Silent returns for how many ticks the replica has neither led nor heard from a leader.
func (d *Driver) Silent() int { return d.sleep.silent }
