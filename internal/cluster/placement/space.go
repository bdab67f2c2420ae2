package placement

// A replica weighs its bytes, and those of a small range besides. So empty ranges spread
// by their number, and full ones by their size. What is small follows the cluster's data: a fixed size
// would outweigh all the data of one cluster, and be nothing in another.
const (
	smallShare      = 1.0 / 16 // Of the mean replica.
	leastSmallBytes = 4 << 10
)

const (
	// A store counts on no more room than freeFactor times what is free. So it sheds replicas as
	// its disk fills, even with what is not its own, and yet is not upset by each change in that.
	freeFactor = 3
	// On a disk with less than tightShare free, space matters more than load.
	tightShare = 0.15
)

func (s *store) free() float64 { return float64(max(s.Capacity-s.Used, 1)) }

func (s *store) tight() bool { return s.free() < tightShare*float64(s.Capacity) }

// usable returns how many bytes of its disk the store can count on.
func (s *store) usable() float64 {
	return min(float64(s.Capacity), float64(s.Bytes)+freeFactor*s.free())
}

// leverage returns by how many times its weight a move changes the store's level. That is above one
// if the store's room follows what is free, since the move changes that too.
func (s *store) leverage() float64 {
	if s.usable() >= float64(s.Capacity) {
		return 1
	}
	return freeFactor * (float64(s.Bytes) + s.free()) / s.usable()
}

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
			capacity += s.usable()
			sized++
		}
	}
	c.smallBytes = max(smallShare*bytes/max(count, 1), leastSmallBytes)
	for _, s := range c.stores {
		s.room = 1
		if s.Capacity > 0 && sized > 0 {
			s.room = s.usable() / (capacity / sized)
		}
		c.setWeight(s, c.weigh(s.Bytes, s.Replicas))
		c.roomy = c.roomy || s.open() && !s.tight()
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
func (c *Cluster) pressed(s *store) bool { return s.tight() && c.roomy }
