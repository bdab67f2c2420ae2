package apply

import (
	"errors"
	"fmt"
	"testing"

	"github.com/rangekit/rangekit/internal/base"
	"github.com/rangekit/rangekit/internal/testing/disktest"
	"github.com/rangekit/rangekit/internal/wire"
)

// A range whose size is rough is counted and is not split, so that must not follow each flush.
func TestOneLargeKeyDoesNotLetSmallWritesMakeTheSizeRough(t *testing.T) {
	b := newBench(t, disktest.New(t))
	set := func(prefix string, keys, size int) {
		b.apply = func(rw base.ReadWriter, _ []byte) (_ []byte, err error) {
			for i := range keys {
				err = errors.Join(err, rw.Set(fmt.Append(nil, prefix, i), make([]byte, size)))
			}
			return nil, err
		}
		b.mustRun(commands(wire.Command{}))
	}
	set("large", 1, 2000)
	set("usual", 21_000, 100)
	set("small", 1500, 10)
	if got := b.Applied.Stats; got.Rough() {
		t.Errorf("writes of a hundredth of the range left it with %+v", got)
	}
}
