package diagnosis

import (
	"fmt"
	"slices"

	"github.com/rangekit/rangekit"
	"github.com/rangekit/rangekit/rangedesc"
)

// nearlyFull is the share of a disk from which its store gets a warning.
const nearlyFull = 0.9

// Store is a store with its diagnosis. Unless it is live, the figures in its
// StoreInfo are the last heard.
type Store struct {
	rangekit.StoreInfo
	State StoreState
	// Ranges is how many ranges name the store now. Unlike Replicas, it is true of
	// a store that is not live, and it leaves out replicas that wait to be deleted.
	Ranges int
	// MayHaveMore says that it is not live, and that some keys have no known range, which may name it too.
	MayHaveMore bool
	// Needed has, for a drained store, the other stores of its node that are not drained.
	Needed []rangedesc.StoreID
}

func judgeStores(status rangekit.Status) []*Store {
	named := map[rangedesc.StoreID]int{}
	for _, r := range status.Ranges {
		for _, replica := range r.Desc.Replicas {
			named[replica.StoreID]++
		}
	}
	stores := make([]*Store, len(status.Stores))
	needed := map[rangedesc.NodeID][]rangedesc.StoreID{}
	for i, info := range status.Stores {
		s := &Store{StoreInfo: info, Ranges: named[info.ID], MayHaveMore: !info.Live && len(status.Unknown) > 0}
		s.State = s.judge()
		if s.State != Drained && s.State != Retired {
			needed[s.Node] = append(needed[s.Node], s.ID)
		}
		stores[i] = s
	}
	for _, s := range stores {
		if s.State == Drained {
			s.Needed = slices.Clip(needed[s.Node])
		}
	}
	return stores
}

func (s *Store) judge() StoreState {
	switch {
	case s.Retired:
		return Retired
	case s.Draining && s.Ranges == 0 && !s.MayHaveMore:
		return Drained
	case s.Live && s.Draining:
		return Draining
	case s.Live:
		return Live
	case s.Dead:
		return Dead
	case s.Failure != "":
		return Failed
	default:
		return Down
	}
}

// DrainProgress returns how many of a draining store's replicas have gone, and how
// many it had. Splits may have added to those.
func (s *Store) DrainProgress() (done, total int) {
	total = max(s.DrainFrom, s.Ranges)
	return total - s.Ranges, total
}

// DiskUsed returns the share of the store's file system that is not available, from 0 to 1.
func (s *Store) DiskUsed() float64 {
	if s.Capacity <= s.Available {
		return 0
	}
	return float64(s.Capacity-s.Available) / float64(s.Capacity)
}

// NearlyFull reports whether a live store's disk has a tenth left, or less.
func (s *Store) NearlyFull() bool { return s.Live && s.DiskUsed() >= nearlyFull }

// Problem reports whether the store is a failure, or is on its way to one by its disk or its certificate.
func (s *Store) Problem() bool {
	inUse := s.State == Live || s.State == Draining
	return s.State.Failure() || inUse && s.CertificateExpiresSoon() || s.State == Live && s.NearlyFull()
}

// Summary is the store's state in a few words: "live", "draining, 40 of 148 replicas
// moved", "drained, safe to stop". It leaves out Failure and the certificate.
func (s *Store) Summary() string {
	switch {
	case s.State == Drained && s.Live && len(s.Needed) == 0:
		return "drained, safe to stop"
	case s.State == Drained && !s.Live:
		return "drained, not running"
	case s.State == Retired && s.Ranges > 0:
		return "retired, still named by " + Count(s.Ranges, "range")
	case s.State == Draining:
		return "draining, " + s.moved()
	case s.State.Failure() && s.Draining:
		return fmt.Sprintf("%v, draining, %s", s.State, s.moved())
	default:
		return s.State.String()
	}
}

func (s *Store) moved() string {
	if s.DrainFrom == 0 {
		return Count(s.Ranges, "replica") + " left"
	}
	done, total := s.DrainProgress()
	return Number(done) + " of " + Count(total, "replica") + " moved"
}

// Advice says what to do about the store, or is empty.
func (s *Store) Advice() string {
	retire := fmt.Sprintf(`"rangekit retire %v"`, s.ID)
	switch {
	case s.State == Drained && s.Live && len(s.Needed) > 0:
		return fmt.Sprintf("No range needs it, but its node also runs %s. To stop this store alone, run %s.", list(s.Needed), retire)
	case s.State == Drained && s.Live:
		return fmt.Sprintf(`No range needs it. Stop its node and run %s, or use it again with "rangekit undrain %v".`, retire, s.ID)
	case s.State == Drained:
		return fmt.Sprintf("No range needs it. If it is gone for good, run %s.", retire)
	case s.State.Failure() && s.Ranges == 0 && !s.MayHaveMore:
		return fmt.Sprintf("%s If it is gone for good, run %s.", adviseReturn([]*Store{s}), retire)
	case s.State.Failure():
		return adviseReturn([]*Store{s})
	case s.Live && s.CertificateExpiresSoon():
		return "Renew its node's certificate. Once that expires, the store is not live."
	case s.State == Live && s.NearlyFull():
		return "Its disk is nearly full. Free some of it, or add a store."
	default:
		return ""
	}
}
