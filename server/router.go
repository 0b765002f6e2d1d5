// Package server is warmkv's HTTP front: who may call, and which protocol answers at which path.
package server

import (
	"log/slog"
	"net/http"
	"net/url"
	"runtime/debug"
	"strings"
	"time"

	"github.com/gin-gonic/gin"

	"github.com/warmkv/warmkv/internal/billing"
	"github.com/warmkv/warmkv/internal/chat"
	"github.com/warmkv/warmkv/server/anthropic"
	"github.com/warmkv/warmkv/server/constraint"
	"github.com/warmkv/warmkv/server/gemini"
	"github.com/warmkv/warmkv/server/llamaserver"
	"github.com/warmkv/warmkv/server/ollama"
	"github.com/warmkv/warmkv/server/openai"
	"github.com/warmkv/warmkv/server/responses"
	"github.com/warmkv/warmkv/server/web"
	"github.com/warmkv/warmkv/server/wire"
)

// Config is what the operator decides.
type Config struct {
	APIKeys        []string // when empty, any key is accepted and each is its own tenant
	OwnerSecret    string   // sees all tenants in the reports and on the page; it is not an API key
	AllowOrigins   []string // web origins, besides the server's own, that may call it
	AllowHosts     []string // host names, besides localhost, by which it may be reached
	OllamaUpstream *url.URL // the Ollama that is driven, if one is
	Version        string
	Prices         *billing.Prices // for the page; nil for the built-in ones
	PriceName      string          // the page's default price; "" for the built-in default
	Lab            web.Lab         // starts the server that one of the page's lessons needs
	Log            *slog.Logger
}

func init() { gin.SetMode(gin.ReleaseMode) } // debug mode prints to stdout

// New returns the handler for every route.
func New(svc wire.Service, cfg Config) http.Handler {
	if cfg.Log == nil {
		cfg.Log = slog.New(slog.DiscardHandler)
	}
	r := gin.New()
	r.HandleMethodNotAllowed = true
	r.Use(logFailures(cfg.Log), gin.CustomRecoveryWithWriter(nil, func(c *gin.Context, cause any) {
		cfg.Log.Error("panic", "route", c.FullPath(), "cause", cause, "stack", string(debug.Stack()))
		fail(c, chat.Errorf(chat.Internal, "internal error; the server's log has the cause"))
	}))
	r.Use(checkHost(cfg.AllowHosts), checkOrigin(cfg.AllowOrigins))
	r.NoRoute(noRoute)
	r.NoMethod(wrongMethod)
	mount(r, svc, cfg)
	return r
}

// mount adds the routes. Those on open need no key, and must show nothing of any tenant.
func mount(open gin.IRouter, svc wire.Service, cfg Config) {
	keyed := open.Group("", authenticate(cfg.APIKeys, ""))
	keyedOrOwner := open.Group("", authenticate(cfg.APIKeys, cfg.OwnerSecret))

	mountStatus(open, keyedOrOwner, svc, &cfg)
	keyedOrOwner.GET("/metrics", cfg.requireServerFigures, gin.WrapH(metrics(svc)))
	keyed.POST("/warmkv/warm", wire.Handle(fail, svc, warm))
	keyed.GET("/models", wire.Handle(fail, svc, listModels))
	keyed.GET("/v1/models", gemini.InterceptModels(svc), wire.Handle(fail, svc, listModels))
	keyed.GET("/v1/models/*name", gemini.InterceptModels(svc), wire.Handle(fail, svc, getModel))

	web.Mount(open, keyedOrOwner, svc, web.Config{
		Prices: cfg.Prices, PriceName: cfg.PriceName, RequiresKey: len(cfg.APIKeys) > 0, Lab: cfg.Lab,
	})

	enforced := constraint.Enforce(svc, time.Now)
	openai.Mount(keyed, enforced)
	responses.Mount(keyed, enforced)
	llamaserver.Mount(keyed, enforced)
	anthropic.Mount(keyed, enforced)
	gemini.Mount(keyed, enforced)
	ollama.Mount(open, keyed, enforced, cfg.OllamaUpstream, cfg.Version)
}

func noRoute(c *gin.Context) {
	fail(
		c,
		chat.Errorf(
			chat.NotFound,
			"no such route: %s. The OpenAI base URL ends in /v1; the other APIs' do not",
			wire.Clip(c.Request.URL.Path),
		),
	)
}

func wrongMethod(c *gin.Context) {
	fail(c, chat.Errorf(chat.WrongMethod, "%s takes %s", wire.Clip(c.Request.URL.Path), c.Writer.Header().Get("Allow")))
}

// fail refuses a request in the error shape that its client expects.
func fail(c *gin.Context, err error) {
	switch path := c.Request.URL.Path; {
	case strings.HasPrefix(path, "/api/"):
		ollama.Fail(c, err)
	case gemini.Recognizes(c.Request):
		gemini.Fail(c, err)
	case strings.Contains(path, "/v1/messages") || c.GetHeader("Anthropic-Version") != "":
		anthropic.Fail(c, err)
	default:
		openai.Fail(c, err)
	}
}

// logFailures logs refused and broken requests; the scheduler logs answered ones.
// A message may quote the request, so only the server's own faults are logged with theirs.
func logFailures(log *slog.Logger) gin.HandlerFunc {
	return func(c *gin.Context) {
		c.Next()
		last := c.Errors.Last()
		if last == nil || c.Request.Context().Err() != nil {
			return
		}
		e := wire.AsError(last.Err)
		status := wire.Status(e.Kind)
		if status >= http.StatusInternalServerError {
			log.Error("failed", "route", c.FullPath(), "status", status, "cause", e.Message)
		} else if c.FullPath() != "" {
			log.Warn("refused", "route", c.FullPath(), "status", status, "field", e.Param)
		}
	}
}
