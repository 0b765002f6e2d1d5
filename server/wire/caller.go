package wire

import (
	"time"

	"github.com/gin-gonic/gin"

	"github.com/warmkv/warmkv/internal/chat"
)

type callerKey struct{}

type caller struct {
	viewer  chat.Viewer
	arrived time.Time
}

// Admit records who sent the request and when it arrived.
func Admit(c *gin.Context, v chat.Viewer, arrived time.Time) {
	c.Set(callerKey{}, caller{v, arrived})
}

// callerOf treats a request that was not admitted as one without a key.
func callerOf(c *gin.Context) caller {
	if v, ok := c.Get(callerKey{}); ok {
		return v.(caller)
	}
	return caller{chat.Viewer{Key: chat.KeyDigest("")}, time.Now()}
}

// Viewer is who sent the request.
func Viewer(c *gin.Context) chat.Viewer { return callerOf(c).viewer }

// Tenant is the request's tenant, before any cache_salt.
func Tenant(c *gin.Context) chat.Tenant { return chat.Tenant{Key: Viewer(c).Key} }

// Arrived is when the request's headers came in.
func Arrived(c *gin.Context) time.Time { return callerOf(c).arrived }

// Stamp gives a parsed request its tenant and time of arrival, and keeps its salt.
func Stamp(c *gin.Context, req *chat.Request) {
	req.Tenant.Key, req.Arrived = Viewer(c).Key, Arrived(c)
}
