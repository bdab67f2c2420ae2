package wire

import "github.com/rangekit/rangekit/replica"

// Ailing returns the followers that a leader's report finds not to be caught up.
func (r *Report) Ailing() (all replica.Ailments) {
	for _, a := range r.Ailments {
		all = append(all, replica.Ailment(a))
	}
	return all
}

// TotalBytes returns all that a snapshot of the range carries.
func (r *Report) TotalBytes() int64 { return r.Bytes + r.ResultBytes }

// Serves reports whether the range can serve, going by its best report.
func (r *Report) Serves() bool { return r.Leader != 0 && !r.Down && !r.Blocked && r.Stuck == "" }
