package placement

// A replica weighs its bytes, and those of a small range besides. So empty ranges spread
// by their number, and full ones by their size. What is small follows the cluster's data: a fixed size
// would outweigh all the data of one cluster, and be nothing in another.
const (
	smallShare      = 1.0 / 16 // Of the mean replica.
	leastSmallBytes = 4 << 10
)

// measureSpace sets each store's weight and room.
func (c *Cluster) measureSpace() {
	var bytes, count, capacity, sized float64
	for _, s := range c.stores {
		if s.Dead {
			continue
		}
		bytes += float64(s.Bytes)
		count += float64(s.Replicas)
		if s.Capacity > 0 {
			capacity += float64(s.Capacity)
			sized++
		}
	}
	c.smallBytes = max(smallShare*bytes/max(count, 1), leastSmallBytes)
	for _, s := range c.stores {
		s.room = 1
		if s.Capacity > 0 && sized > 0 {
			s.room = float64(s.Capacity) / (capacity / sized)
		}
		c.setWeight(s, c.weigh(s.Bytes, s.Replicas))
		c.roomy = c.roomy || s.open() && !s.Tight
	}
}

// weigh returns the weight of some replicas. An empty one weighs 1.
func (c *Cluster) weigh(bytes int64, replicas int) float64 {
	return float64(bytes)/c.smallBytes + float64(replicas)
}

func (c *Cluster) setWeight(s *store, weight float64) {
	s.weight = weight
	if s.open() {
		c.lowest = min(c.lowest, s.level(space))
	}
}

// pressed reports whether a store is short of space while another is not.
func (c *Cluster) pressed(s *store) bool { return s.Tight && c.roomy }
