package raftgroup

import (
	"slices"

	"github.com/cockroachdb/errors"

	"github.com/rangekit/rangekit/replica"
)

// requests are the commands and reads that a worker has yet to answer. They belong to
// its goroutine, and worker.room bounds them.
type requests struct {
	held     []proposal // Not yet in the log.
	proposed []proposal // In the log, in the order in which they were put there.
	unprobed []*call    // Reads for which no probe has been sent.
	probed   []readBatch
}

type proposal struct {
	*call
	command []byte  // While it is held.
	at      EntryID // Once it is proposed.
}

// readBatch is the reads that one probe confirms.
type readBatch struct {
	Read
	calls []*call
}

func (r *requests) reading() bool { return len(r.probed) > 0 }

// start proposes the held commands and probes for the new reads, on a driver that has
// been drained. They stay held while a new leader commits its first entry, and commands
// also during a hand-over, since each of those ends in a moment.
func (r *requests) start(d *Driver) {
	if d.isLeader() && !d.Leading() {
		return
	}
	r.startReads(d)
	if d.HandingOver() {
		return
	}
	for _, p := range r.held {
		r.propose(d, p)
	}
	r.held = nil
}

func (r *requests) propose(d *Driver, p proposal) {
	var proposed bool
	if p.claim() {
		p.at, proposed = d.Propose(p.command)
	}
	if !proposed {
		p.answer(nil, d.Replica().Status().NotLeader())
		return
	}
	p.command = nil
	r.proposed = append(r.proposed, p)
}

func (r *requests) startReads(d *Driver) {
	if len(r.unprobed) == 0 {
		return
	}
	read, leading := d.StartRead()
	if leading {
		r.probed = append(r.probed, readBatch{Read: read, calls: r.unprobed})
	} else {
		answerAll(r.unprobed, d.Replica().Status().NotLeader())
	}
	r.unprobed = nil
}

// confirmReads answers the reads that may go ahead, and those that never will.
func (r *requests) confirmReads(d *Driver) {
	for len(r.probed) > 0 {
		switch b := r.probed[0]; {
		case d.Lost(b.Read):
			answerAll(b.calls, d.Replica().Status().NotLeader())
		case d.Confirmed(b.Read) && d.Applied().Last.Index >= b.Index:
			answerAll(b.calls, nil)
		default:
			return
		}
		r.probed = r.probed[1:]
	}
}

// applied answers the command that was proposed at a place, if one was. It can only be the
// first: a command that lost its place takes all those after it along.
func (r *requests) applied(at EntryID, result []byte) {
	if len(r.proposed) > 0 && r.proposed[0].at == at {
		r.proposed[0].answer(result, nil)
		r.proposed = r.proposed[1:]
	}
}

// passed fails the commands that can no longer commit, given that the log is applied up
// to last and that those which were applied have been answered.
func (r *requests) passed(last EntryID) {
	for len(r.proposed) > 0 && r.proposed[0].at.PassedBy(last) {
		r.proposed[0].answer(nil, errors.Newf("%w: the command lost its place in the log", replica.ErrNotLeader))
		r.proposed = r.proposed[1:]
	}
}

// loseTrack answers the commands in the log, whose fate this replica will not learn.
func (r *requests) loseTrack(why string) {
	for _, p := range r.proposed {
		p.answer(nil, errors.Newf("%w: the replica %s before it applied the command", replica.ErrAmbiguous, why))
	}
	r.proposed = nil
}

// abort answers every request, because no replica is running.
func (r *requests) abort(notLeader func() error) {
	r.loseTrack("stopped")
	calls := slices.Clone(r.unprobed)
	for _, p := range r.held {
		calls = append(calls, p.call)
	}
	for _, b := range r.probed {
		calls = append(calls, b.calls...)
	}
	if len(calls) > 0 {
		answerAll(calls, notLeader())
	}
	*r = requests{}
}

func answerAll(calls []*call, err error) {
	for _, c := range calls {
		c.answer(nil, err)
	}
}
