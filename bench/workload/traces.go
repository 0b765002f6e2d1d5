package workload

import (
	"fmt"

	"github.com/warmkv/warmkv/bench/replay"
)

// ReadSessions reads Weka session files. A folder gives its first six.
func ReadSessions(paths []string) (sessions []Session, err error) {
	for _, path := range paths {
		files, err := replay.Files([]string{path})
		if err != nil {
			return nil, err
		}
		for _, file := range files[:min(6, len(files))] {
			trace, err := replay.ReadSession(file)
			if err != nil {
				return nil, err
			}
			var s Session
			for _, r := range trace.Requests {
				if len(r.IDs) > 0 {
					s.Requests = append(s.Requests, r.IDs)
				}
			}
			if s.Requests == nil {
				return nil, fmt.Errorf("%s has no request with hash_ids", file)
			}
			s.ToolBlocks = int(min(trace.ToolTokens/trace.BlockTokens, int64(len(s.Requests[0]))))
			sessions = append(sessions, s)
		}
	}
	return sessions, nil
}
