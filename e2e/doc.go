// Package e2e holds the end-to-end tests, and no code. They drive the public API
// of nodes that run on loopback sockets and real directories, some of them in
// processes of their own. Tests of faults run in memory, in package rangetest.
package e2e
