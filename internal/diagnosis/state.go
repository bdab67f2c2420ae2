package diagnosis

// State is the worst that is true of a range. Greater is worse.
type State int

// The states of a range.
const (
	Healthy State = iota
	Changing
	Troubled
	Behind
	UnderReplicated
	Stuck
	Halted
	Unavailable
)

func (s State) String() string {
	return [...]string{"healthy", "changing", "troubled", "behind", "under-replicated", "stuck", "halted", "unavailable"}[s]
}

// Problem reports whether something is wrong.
func (s State) Problem() bool { return s > Changing }

// StoreState is what an operator needs to know first of a store.
type StoreState int

// The states of a store. One that is being drained and is not live is Down, Failed or
// Dead until no range names it, and then Drained.
const (
	Live     StoreState = iota
	Draining            // It is live, and ranges still name it.
	Drained             // No range names it, and none will. It may be live or not.
	Retired             // It is barred for good.
	Down
	Failed // Its node gave a reason why it does not serve.
	Dead   // Its replicas are being replaced.
)

func (s StoreState) String() string {
	return [...]string{"live", "draining", "drained", "retired", "down", "failed", "dead"}[s]
}

// Failure reports whether the store should be live and is not.
func (s StoreState) Failure() bool { return s >= Down }
