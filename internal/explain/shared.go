package explain

import "hash/maphash"

// A run is a range of bytes.
type run struct{ start, end int }

// sharedRuns finds the long stretches of now that also stand somewhere in before.
// It indexes before in aligned windows, as rsync does, and strides over text that does not match.
func sharedRuns(before, now []byte) []run {
	const window, shortest = 32, 64
	stride := window * (1 + len(now)>>15)
	index := make(map[uint64]int32, len(before)/window)
	// Backwards, so that repeated text maps to its first place, from which it runs furthest.
	for i := len(before)/window*window - window; i >= 0; i -= window {
		index[maphash.Bytes(seed, before[i:i+window])] = int32(i)
	}

	var runs []run
	for i, done, tries := 0, 0, 0; i+window <= len(now); {
		if j, ok := index[maphash.Bytes(seed, now[i:i+window])]; ok {
			r := run{i, i + commonPrefix(before[j:], now[i:])}
			for ; r.start > done && j > 0 && before[j-1] == now[r.start-1]; j-- {
				r.start--
			}
			if r.end-r.start >= shortest && r.end > i {
				runs = append(runs, r)
				i, done, tries = r.end, r.end, 0
				continue
			}
		}
		i++
		if tries++; tries%window == 0 { // every alignment has been tried here
			i += stride - window
		}
	}
	return runs
}
