package wire

import "go.etcd.io/raft/v3/raftpb"

// AppendEntries appends Raft's entries to dst. It shares their data.
func AppendEntries(dst []RaftEntry, entries []*raftpb.Entry) []RaftEntry {
	for _, e := range entries {
		dst = append(dst, RaftEntry{Term: e.GetTerm(), Conf: e.GetType() != raftpb.EntryNormal, Data: e.GetData()})
	}
	return dst
}

// Kind returns the entry's type as Raft has it.
func (e *RaftEntry) Kind() raftpb.EntryType {
	if e.Conf {
		return raftpb.EntryConfChangeV2
	}
	return raftpb.EntryNormal
}
