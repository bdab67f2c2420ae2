package diagnosis

import (
	"fmt"
	"slices"
	"strings"

	"github.com/rangekit/rangekit/rangedesc"
)

// RecoverRisk goes with every mention of the verb recover.
const RecoverRisk = "it gives up the missing stores for good, and acknowledged writes may be lost"

const (
	adviceElection = "An election takes a few seconds. If this lasts, look at the links between its stores' nodes."
	adviceLinks    = "Look again in a few seconds. If this lasts, look at the links between the nodes."
	adviceCancel   = `"rangekit cancel KEY", with a key of the range, ends the operation now.`
)

// adviseLostQuorum is the only advice that names recover.
func adviseLostQuorum(absent []*Store) string {
	return strings.TrimSpace(adviseReturn(absent) +
		` Only if a quorum can never come back, see "rangekit recover --help": ` + RecoverRisk + ".")
}

// adviseReturn says how stores that are not live come back. A retired one never does.
func adviseReturn(absent []*Store) string {
	var silent, failed []rangedesc.StoreID
	for _, s := range absent {
		switch {
		case s.Retired:
		case s.Failure != "":
			failed = append(failed, s.ID)
		default:
			silent = append(silent, s.ID)
		}
	}
	var sentences []string
	if len(silent) > 0 {
		sentences = append(sentences, fmt.Sprintf("Bring %s back, by starting what has stopped or mending its links.", list(silent)))
	}
	if len(failed) > 0 {
		sentences = append(sentences, fmt.Sprintf(`Mend the failure of %s, which "rangekit stores" shows, and restart the node.`, list(failed)))
	}
	return strings.Join(sentences, " ")
}

func (c *Cluster) adviseUnderReplicated(r *Range) string {
	absent := c.absent(r)
	switch {
	case len(absent) > 0:
		return strings.TrimSpace(adviseReturn(absent) + " " + c.adviseReplacement(r, absent))
	case len(r.Halted) > 0:
		return "" // The halt has its own advice.
	default:
		return `Repair adds voters if a node has room for them. If this lasts, start another node, or ask for fewer with "rangekit policy set".`
	}
}

// adviseReplacement says how r's replicas on stores that are lost get replaced. It names
// drain only where that can work.
func (c *Cluster) adviseReplacement(r *Range, absent []*Store) string {
	spare := slices.ContainsFunc(c.Stores, func(s *Store) bool {
		return s.State == Live && !slices.ContainsFunc(r.Desc.Replicas, func(replica rangedesc.Replica) bool {
			holder := c.Store(replica.StoreID)
			return holder.ID == s.ID || holder.Live && holder.Node == s.Node
		})
	})
	undrained := slices.IndexFunc(absent, func(s *Store) bool { return !s.Draining })
	switch {
	case !spare:
		return "A lost replica can be replaced only if you add a node."
	case undrained >= 0 && !c.recordUnavailable:
		return fmt.Sprintf(`To replace the replicas of a lost store at once, run "rangekit drain %v".`, absent[undrained].ID)
	default:
		return ""
	}
}

func adviseHalted(store rangedesc.StoreID) string {
	return fmt.Sprintf(`Mend the cause and restart the node of %v. While the range has a quorum, "rangekit relocate" can also move it off that store.`, store)
}

func adviseStuck(store rangedesc.StoreID) string {
	return fmt.Sprintf("Find what the state machine or the disk of %v waits for. The replica goes on when that returns, or when its node restarts.", store)
}

func adviseBehind(store rangedesc.StoreID) string {
	return fmt.Sprintf(`Stop no other node until "rangekit policy wait" returns. If this lasts, look at the disk, CPU and links of %v.`, store)
}
