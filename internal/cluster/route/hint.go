package route

import "github.com/rangekit/rangekit/scatter"

// Hint tells the router who leads a range, from one who knows better than its cache.
func (r *Router) Hint(known scatter.Range) { r.cache.learn(known.Desc, known.Leader) }
