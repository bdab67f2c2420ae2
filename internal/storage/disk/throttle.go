package disk

// Writes wait while level 0 is too deep, so that compactions can catch up. Pebble would
// have them wait even for compactions that damage keeps from succeeding. That would stop
// the whole store, and with it the removal of the damage. So the disk does the waiting,
// and Pebble's own limit is only a last resort.
const (
	throttleSublevels = 40
	stallSublevels    = 1000
)

// CompactionsBehind reports whether level 0 is so deep that writes wait for compactions.
func (d *Disk) CompactionsBehind() bool {
	return d.Metrics().Levels[0].Sublevels >= throttleSublevels
}

// throttle holds up a write for as long as compactions are behind and are working. It
// looks only once after each flush, since Pebble's metrics are costly.
func (d *Disk) throttle() {
	if !d.flushed.Swap(false) {
		return
	}
	held := func() bool { return d.CompactionsBehind() && d.compactor.working() }
	if !held() {
		return
	}
	d.stalls.begin()
	defer d.stalls.end()
	defer d.compactor.setUrgent(false)
	for {
		changed := d.compactor.changed.Next()
		if !held() {
			return
		}
		d.compactor.setUrgent(true)
		select {
		case <-changed:
		case <-d.Failed():
			return
		}
	}
}
