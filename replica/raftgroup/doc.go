// Package raftgroup drives etcd's Raft for a storage node, so that its replicas can be
// changed with packages learner and scatter.
package raftgroup
