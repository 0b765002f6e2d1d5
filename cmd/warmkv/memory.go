package main

import (
	"errors"
	"os"

	"github.com/KimMachineGun/automemlimit/memlimit"
	"github.com/dustin/go-humanize"
	"github.com/shirou/gopsutil/v4/mem"
	"github.com/shirou/gopsutil/v4/process"
)

// freeMemory is what the machine has left, or in a container what warmkv and its engines leave of the limit.
func freeMemory() int64 {
	host, err := mem.VirtualMemory()
	if err != nil {
		return 2 << 30
	}
	limit, err := memlimit.FromCgroup()
	if err != nil || limit >= host.Total {
		return int64(host.Available)
	}
	left := int64(limit)
	self := &process.Process{Pid: int32(os.Getpid())}
	engines, _ := self.Children()
	for _, p := range append(engines, self) {
		if info, err := p.MemoryInfo(); err == nil { // the RAM tier counts in each process that maps it, which errs low
			left -= int64(info.RSS)
		}
	}
	return max(0, min(left, int64(host.Available)))
}

// A byteSize is a flag such as 8GiB.
type byteSize int64

const automatic byteSize = -1

func (b *byteSize) Type() string { return "size" }

func (b *byteSize) String() string {
	if *b == automatic {
		return "auto"
	}
	return humanize.IBytes(uint64(*b))
}

func (b *byteSize) Set(value string) error {
	if value == "auto" {
		*b = automatic
		return nil
	}
	n, ok := parseQuantity(value)
	if !ok || n > 1<<60 {
		return errors.New("give a size, such as 500MB or 8GiB")
	}
	*b = byteSize(n)
	return nil
}

// computeBudget sizes the RAM tier. The automatic budget is a third of what it holds and free memory together.
func (b *byteSize) computeBudget(heldBytes int64) int64 {
	if *b != automatic {
		return int64(*b)
	}
	return (freeMemory() + heldBytes) / 3
}
