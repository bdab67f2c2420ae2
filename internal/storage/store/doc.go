// Package store schedules one disk's replicas. Package raftgroup drives each one's Raft
// group, and package engine does the I/O.
//
// Who owns what:
//
//   - A [Store] and its [Range]s are for any goroutine. Callers queue writes and reads on
//     a Range, see its state in its replica.Status, and run queries themselves.
//   - One goroutine, the loop, owns every replica's driver and log. All that it owns is
//     in type loop and its members. No Store or Range points to those, so other
//     goroutines reach them only by posting a function that is given the loop.
//   - Workers apply entries and write flushes. The loop lends a replica's unflushed
//     writes to one worker at a time.
//
// The loop works in rounds. It takes what has arrived, lets each replica that is
// affected do its work, and ends with one frame to each peer and one to the journal. It
// never waits for the disk or for the state machine.
//
// Anything that changes which replicas exist or what they span (a descriptor
// transaction, a snapshot, a removal) is done on the loop while those replicas are idle,
// in one atomic write. Memory changes at once, and the write is queued. A replica whose
// data it replaces serves no read and applies no entry until the write is made. Whatever
// reads a replica's records from the disk first waits for the queue.
package store
