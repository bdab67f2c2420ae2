package disk

import (
	"sync"
	"sync/atomic"
	"time"

	"github.com/cockroachdb/pebble/v2"

	"github.com/rangekit/rangekit/internal/storage/keys"
)

// recallAfter is the longest that an iterator is kept for further loans. While
// it is open, no memtable or table that it has seen can be freed.
const recallAfter = 100 * time.Millisecond

// loans lets readers use an iterator one after another until the next write, as
// opening one costs more than a lookup does.
type loans struct {
	writes atomic.Uint64 // That have returned.
	spare  sync.Pool     // Of *Loan, which may have been recalled since.

	mu    sync.Mutex
	all   []*Loan // That have not been recalled.
	timer *time.Timer
}

// Loan is an iterator without bounds, which its borrower must leave so.
type Loan struct {
	*pebble.Iterator
	from   *loans
	writes uint64
	state  atomic.Int32
}

// Whoever ends a loan that is recalled, or recalls one that is spare, closes it.
const (
	lent = iota
	spare
	recalled
)

// Borrow returns an iterator that sees every write that has returned. The caller
// must Return it.
func (d *Disk) Borrow() (*Loan, error) {
	writes := d.loans.writes.Load()
	l, _ := d.loans.spare.Get().(*Loan)
	if l == nil || !l.state.CompareAndSwap(spare, lent) {
		l = d.loans.add()
	} else if l.writes == writes {
		return l, nil
	}
	l.close()
	iter, err := Iter(d.DB, keys.Bounds{})
	l.Iterator, l.writes = iter, writes
	return l, err
}

// Return ends the loan. An iterator that has met an error is not lent again.
func (l *Loan) Return() {
	if l.Error() == nil && l.state.CompareAndSwap(lent, spare) {
		l.from.spare.Put(l)
	} else {
		l.close()
	}
}

func (l *Loan) close() {
	if l.Iterator != nil {
		_ = l.Close() // It only repeats the errors of reads.
		l.Iterator = nil
	}
}

func (s *loans) add() *Loan {
	s.mu.Lock()
	defer s.mu.Unlock()
	if len(s.all) == 0 {
		s.timer = time.AfterFunc(recallAfter, s.recall)
	}
	l := &Loan{from: s}
	s.all = append(s.all, l)
	return l
}

func (s *loans) recall() {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, l := range s.all {
		if l.state.Swap(recalled) == spare {
			l.close()
		}
	}
	if s.all = nil; s.timer != nil {
		s.timer.Stop()
	}
}
