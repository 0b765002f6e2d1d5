package ram

import (
	"errors"
	"os"

	"golang.org/x/sys/unix"
)

// fileBytes is the size of the sparse file. Offsets are never reused: at 1 GB/s of new slabs, it lasts 146 years.
const fileBytes = 1 << 62

// CreateFile returns an empty file in memory. It has no path; name shows only in /proc.
func CreateFile(name string) (*os.File, error) {
	descriptor, err := unix.MemfdCreate(name, unix.MFD_CLOEXEC)
	if err != nil {
		return nil, err
	}
	return os.NewFile(uintptr(descriptor), name), nil
}

func createArenaFile() (*os.File, error) {
	file, err := CreateFile("warmkv-ram")
	if err != nil {
		return nil, err
	}
	if err := file.Truncate(fileBytes); err != nil {
		return nil, errors.Join(err, file.Close())
	}
	return file, nil
}

func mapSlab(file *os.File, s Slab) ([]byte, error) {
	return unix.Mmap(int(file.Fd()), s.Offset, int(s.Size), unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED|unix.MAP_POPULATE)
}

func unmapSlab(file *os.File, s Slab, data []byte) error {
	const punchHole = unix.FALLOC_FL_PUNCH_HOLE | unix.FALLOC_FL_KEEP_SIZE
	return errors.Join(unix.Munmap(data), unix.Fallocate(int(file.Fd()), punchHole, s.Offset, s.Size))
}
