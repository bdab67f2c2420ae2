package disk

import (
	"runtime"
	"time"
)

// Yielder lets requests go ahead of a long piece of background work. Otherwise,
// with no core to spare, each of their steps can wait a whole time slice for it.
type Yielder struct {
	began  time.Time
	waited time.Duration
}

// NewYielder is called as the work starts.
func NewYielder() Yielder { return Yielder{began: time.Now()} }

// Yield gives the processor to any goroutine or thread that is ready. It gives
// away at most three quarters of the time, so that a busy host cannot starve the work.
func (y *Yielder) Yield() {
	if now := time.Now(); y.waited <= now.Sub(y.began)/4*3 {
		yieldThread()
		runtime.Gosched()
		y.waited += time.Since(now)
	}
}
