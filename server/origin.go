package server

import (
	"net/http"
	"net/netip"
	"net/url"
	"slices"
	"strings"

	"github.com/gin-gonic/gin"

	"github.com/warmkv/warmkv/internal/chat"
	"github.com/warmkv/warmkv/server/wire"
)

// checkHost stops DNS rebinding, by which a web page's own name comes to point at this machine.
// An IP address cannot be rebound, so every one passes.
func checkHost(allowed []string) gin.HandlerFunc {
	names := map[string]bool{"localhost": true}
	for _, host := range allowed {
		names[hostName(host)] = true
	}
	return func(c *gin.Context) {
		name := hostName(c.Request.Host)
		if _, err := netip.ParseAddr(name); err != nil && !names[name] && !names["*"] {
			fail(c, chat.Errorf(chat.Forbidden, "the host name %q is not allowed: name it with --allow-host", wire.Clip(name)))
		}
	}
}

func hostName(hostPort string) string {
	return strings.TrimSuffix(strings.ToLower((&url.URL{Host: hostPort}).Hostname()), ".")
}

// checkOrigin refuses web pages other than the server's own and the allowed ones, which get CORS headers.
func checkOrigin(allowed []string) gin.HandlerFunc {
	return func(c *gin.Context) {
		c.Header("X-Content-Type-Options", "nosniff")
		c.Header("Vary", "Origin")
		origin := c.GetHeader("Origin")
		if origin == "" || origin == "http://"+c.Request.Host || origin == "https://"+c.Request.Host {
			return
		}
		if !slices.ContainsFunc(allowed, func(a string) bool {
			return a == "*" || strings.EqualFold(strings.TrimSuffix(a, "/"), origin)
		}) {
			fail(c, chat.Errorf(chat.Forbidden, "the web origin %q is not allowed: name it with --allow-origin", wire.Clip(origin)))
			return
		}
		c.Header("Access-Control-Allow-Origin", origin)
		c.Header("Access-Control-Expose-Headers", wire.ExposedHeaders)
		if c.Request.Method == http.MethodOptions {
			c.Header("Access-Control-Allow-Methods", "GET, HEAD, POST, PATCH, DELETE")
			c.Header("Access-Control-Allow-Headers", c.GetHeader("Access-Control-Request-Headers"))
			c.Header("Access-Control-Max-Age", "600")
			c.AbortWithStatus(http.StatusNoContent)
		}
	}
}
