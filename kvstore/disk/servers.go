package disk

import (
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"time"

	"github.com/gofrs/flock"
)

const serverDirectory = "servers"

// A Registration tells the servers that share a directory of one server's TTL.
// It is a locked file, so the system withdraws it if the process dies.
type Registration struct {
	directory Directory
	ttl       time.Duration
	lock      *flock.Flock
}

// NewRegistration returns a registration that takes effect with the first call of LongestTTL.
func (d Directory) NewRegistration(ttl time.Duration) *Registration {
	name := fmt.Sprintf("%d-%s", ttl, rand.Text())
	return &Registration{d, ttl, flock.New(d.Join(serverDirectory, name), flock.SetPermissions(0o600))}
}

// LongestTTL returns the longest TTL among the running servers, this one included.
func (r *Registration) LongestTTL() (time.Duration, error) {
	if _, err := os.Stat(r.lock.Path()); err != nil { // the first call, or the directory was deleted
		err = errors.Join(r.lock.Unlock(), os.MkdirAll(r.directory.Join(serverDirectory), 0o700), r.lock.Lock())
		if err != nil {
			return 0, err
		}
	}
	names, err := ReadNames(r.directory.Join(serverDirectory))
	longest := r.ttl
	for _, name := range names {
		var ttl time.Duration
		if _, err := fmt.Sscanf(name, "%d-", &ttl); err != nil {
			continue // not a registration
		}
		other := flock.New(r.directory.Join(serverDirectory, name))
		dead, lockErr := other.TryLock()
		if dead {
			lockErr = errors.Join(other.Unlock(), Remove(other.Path()))
		} else {
			longest = max(longest, ttl)
		}
		err = errors.Join(err, lockErr)
	}
	return longest, err
}

// Close withdraws the registration.
func (r *Registration) Close() error { return errors.Join(r.lock.Unlock(), Remove(r.lock.Path())) }
