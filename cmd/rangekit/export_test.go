package main

import "testing"

func TestOnlyDescriptorsNameOpenFiles(t *testing.T) {
	for name, want := range map[string]bool{
		"/dev/stdout":     true,
		"/dev/fd/3":       true,
		"/dev/shm/backup": false,
		"backup":          false,
	} {
		if got := namesOpenFile(name); got != want {
			t.Errorf("namesOpenFile(%q) = %t, want %t", name, got, want)
		}
	}
}
