package peer

import (
	"context"
	"time"

	"github.com/warmkv/warmkv/bench/client"
)

// OpenPage asks warmkv each second for all that the owner's live view asks for, until the returned function is called.
func (s *Server) OpenPage(ctx context.Context) (closePage func() error) {
	owner := client.Endpoint{URL: s.URL, Key: s.OwnerSecret}
	closed, failed := make(chan struct{}), make(chan error, 1)
	go func() {
		var err error
		defer func() { failed <- err }()
		for after := ""; ; {
			var live struct {
				Receipts []struct {
					ID string `json:"id"`
				} `json:"receipts"`
			}
			if err = owner.Call(ctx, "/warmkv/page/live?after="+after, nil, &live); err != nil {
				return
			}
			if n := len(live.Receipts); n > 0 {
				after = live.Receipts[n-1].ID
			}
			if err = owner.Call(ctx, "/warmkv/page/tree", nil, nil); err != nil {
				return
			}
			select {
			case <-closed:
				return
			case <-time.After(time.Second):
			}
		}
	}()
	return func() error {
		close(closed)
		return <-failed
	}
}
