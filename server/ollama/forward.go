package ollama

import (
	"net/http"
	"net/http/httputil"
	"net/url"
	"time"

	"github.com/gin-gonic/gin"

	"github.com/warmkv/warmkv/internal/chat"
)

// forwarder passes requests on to Ollama, and its answers back as they come.
func forwarder(upstream *url.URL) gin.HandlerFunc {
	return func(c *gin.Context) {
		// A model's upload or download outlasts any deadline set for a prompt.
		deadlines := http.NewResponseController(c.Writer)
		_, _ = deadlines.SetReadDeadline(time.Time{}), deadlines.SetWriteDeadline(time.Time{})
		proxy := httputil.ReverseProxy{
			Rewrite: func(r *httputil.ProxyRequest) {
				r.SetURL(upstream)
				// No other header goes on: keys and cookies are meant for warmkv, which has checked the origin too.
				r.Out.Header = http.Header{"Content-Type": r.In.Header["Content-Type"], "User-Agent": r.In.Header["User-Agent"]}
				if password, ok := upstream.User.Password(); ok {
					r.Out.SetBasicAuth(upstream.User.Username(), password)
				}
			},
			FlushInterval: -1,
			ErrorHandler:  func(_ http.ResponseWriter, _ *http.Request, err error) { Fail(c, unreachable(upstream, err)) },
		}
		proxy.ServeHTTP(c.Writer, c.Request)
	}
}

func unreachable(upstream *url.URL, err error) error {
	return chat.Errorf(chat.Unavailable, "Ollama does not answer at %s (%v); start it with `ollama serve`", upstream.Redacted(), err)
}
