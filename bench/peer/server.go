package peer

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"time"

	"github.com/shirou/gopsutil/v4/process"

	"github.com/warmkv/warmkv/bench/client"
	"github.com/warmkv/warmkv/kvstore/disk"
)

// A Server is a running peer. Its address changes at a restart.
type Server struct {
	client.Endpoint
	Warmkv      bool // it gives receipts and has a page
	OwnerSecret string

	parts    []part
	stops    []func() error
	cacheDir string
	process  *os.Process // nil for a server that is not a child
}

// A part starts one process or model of a server, and returns how to stop it.
type part func(context.Context) (stop func() error, err error)

func (s *Server) add(ctx context.Context, p part) error {
	stop, err := p(ctx)
	if err == nil {
		s.parts, s.stops = append(s.parts, p), append(s.stops, stop)
	}
	return err
}

func (s *Server) halt() (err error) {
	for _, stop := range slices.Backward(s.stops) {
		err = errors.Join(err, stop())
	}
	s.parts, s.stops = nil, nil
	return err
}

// Restart stops the server in good order and starts it again on the same files.
func (s *Server) Restart(ctx context.Context) error {
	parts := s.parts
	if err := s.halt(); err != nil {
		return err
	}
	for _, p := range parts {
		if err := s.add(ctx, p); err != nil {
			return err
		}
	}
	return nil
}

// Kill ends the server's process at once. Restart can follow.
func (s *Server) Kill() error {
	if s.process == nil || len(s.stops) == 0 {
		return nil
	}
	if err := s.process.Kill(); err != nil && !errors.Is(err, os.ErrProcessDone) {
		return err
	}
	stop := s.stops[0]
	s.stops[0] = func() error {
		err := stop()
		if _, killed := errors.AsType[*exec.ExitError](err); killed {
			return nil
		}
		return err
	}
	return nil
}

// Usage is the bytes that a server's cache holds, and that it has written to disk so far.
type Usage struct{ RAMBytes, DiskBytes, WrittenBytes int64 }

// ReadUsage asks warmkv, and otherwise the system. The engine does not say how full its RAM cache is.
func (s *Server) ReadUsage(ctx context.Context) (usage Usage, err error) {
	if s.Warmkv {
		_, stats, err := s.Status(ctx)
		return Usage{stats.RAMBytes, stats.DiskBytes, stats.DiskWrittenBytes}, err
	}
	if s.process == nil || runtime.GOOS != "linux" {
		return usage, nil
	}
	counters, err := (&process.Process{Pid: int32(s.process.Pid)}).IOCountersWithContext(ctx)
	if err != nil {
		return usage, err
	}
	usage.WrittenBytes = int64(counters.DiskWriteBytes)
	err = filepath.Walk(s.cacheDir, func(_ string, info fs.FileInfo, err error) error {
		if err == nil && !info.IsDir() {
			usage.DiskBytes += info.Size()
		}
		return disk.IgnoreMissing(err)
	})
	return usage, err
}

// Settle waits until the server's usage has not changed for a second.
func (s *Server) Settle(ctx context.Context) error {
	for previous := (Usage{RAMBytes: -1}); ; {
		usage, err := s.ReadUsage(ctx)
		if err != nil || usage == previous {
			return err
		}
		previous = usage
		time.Sleep(time.Second)
	}
}

// Stop ends the server and deletes its cache.
func (s *Server) Stop() error {
	if s.cacheDir == "" {
		return s.halt()
	}
	var err error
	if s.Warmkv {
		err = clearCache(s.cacheDir)
	} else {
		err = s.Kill()
	}
	return errors.Join(err, s.halt(), os.RemoveAll(s.cacheDir))
}

// clearCache spares a server that is about to stop the saving of gigabytes that no one will read.
func clearCache(dir string) error {
	return disk.Directory(filepath.Join(dir, "disk")).AnnounceClearing(disk.Filter{}, time.Now())
}
