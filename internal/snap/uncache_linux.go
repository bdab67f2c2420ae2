package snap

import "golang.org/x/sys/unix"

func uncache(fd uintptr) { _ = unix.Fadvise(int(fd), 0, 0, unix.FADV_DONTNEED) } // It is only advice.
