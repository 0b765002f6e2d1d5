package kvstore

import "slices"

// IsOnDisk reports whether every entry of match has a file.
func (s *Store) IsOnDisk(match Match) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return !slices.ContainsFunc(match.Spans, func(span Span) bool { return span.entry.fileBytes == 0 })
}
