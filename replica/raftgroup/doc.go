// Package raftgroup runs etcd's Raft for a storage node, so that its replicas can be
// changed with packages learner and scatter. It imports neither Pebble nor gRPC.
//
// Most programs want [Host], which runs all of a store's replicas. They supply a [Storage]
// and a [Transport], both synchronous, and get elections, replication, snapshots, log
// truncation, safe replica changes and the deletion of removed replicas. Raft's settings,
// the order of writes and the meaning of each record are the Host's. Package grouptest
// runs a cluster of Hosts in memory, with faults, on its own storage or on yours.
//
// A program that splits or merges ranges, lets idle groups sleep, or shares syncs among
// many ranges schedules the work itself, with one [Driver] for each replica. It supplies
// an [Env] and a [Log]. A Host is such a program.
//
// A group that already runs on plain Raft can be brought in one member at a time, while it
// goes on committing: see [Roster] and [Adopt].
//
// The package needs go.etcd.io/raft/v3 v3.7.0, whose raftpb types are in its API. The
// manual is docs/core.md, in the module's repository.
package raftgroup
