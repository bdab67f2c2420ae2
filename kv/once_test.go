package kv_test

import (
	"sync"
	"testing"

	"github.com/rangekit/rangekit"
	"github.com/rangekit/rangekit/kv"
	"github.com/rangekit/rangekit/rangetest"
)

// hooked calls first before the first command applies anywhere.
type hooked struct {
	kv.Machine
	once  sync.Once
	first func()
}

func (h *hooked) Apply(rw rangekit.ReadWriter, cmd []byte) ([]byte, error) {
	h.once.Do(h.first)
	return h.Machine.Apply(rw, cmd)
}

func TestSwapSurvivesALostAnswer(t *testing.T) {
	m := &hooked{}
	rangetest.Run(t, rangetest.Options{Nodes: 3, Machine: m, Manual: true}, func(t *testing.T, c *rangetest.Cluster) {
		m.first = func() { c.Partition(1) } // The swap has committed, and its leader cannot say so.
		defer c.Heal()

		// Applied a second time, it would find the key there and report false.
		swapped, err := kv.New(c.Node(2).Client).CompareAndSwap(t.Context(), []byte("k"), nil, []byte("v"))
		if !swapped || err != nil {
			t.Errorf("CompareAndSwap = %v, %v", swapped, err)
		}
	})
}
