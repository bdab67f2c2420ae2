package disk

import (
	"github.com/cockroachdb/pebble/v2/vfs"
	"golang.org/x/sys/unix"
)

// Uncache lets a file that is synced leave the page cache. What is written next
// then goes through the same few pages, which is faster than taking new ones, and
// evicts nothing that requests are using.
func Uncache(f vfs.File) {
	_ = unix.Fadvise(int(f.Fd()), 0, 0, unix.FADV_DONTNEED) // It is only advice.
}

func yieldThread() { unix.RawSyscallNoError(unix.SYS_SCHED_YIELD, 0, 0, 0) }

// bypassCache is only advice too. A file system that cannot do it says so here,
// and then writes as usual.
func bypassCache(f vfs.File, bypass bool) {
	flags := 0
	if bypass {
		flags = unix.O_DIRECT
	}
	_, _ = unix.FcntlInt(f.Fd(), unix.F_SETFL, flags)
}
