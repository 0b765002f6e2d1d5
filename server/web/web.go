// Package web serves the page: the live view, the playground, the lessons and the cost calculator.
package web

import (
	"crypto/rand"
	"net/http"
	"time"

	"github.com/gin-gonic/gin"

	"github.com/warmkv/warmkv/internal/billing"
	"github.com/warmkv/warmkv/internal/chat"
	"github.com/warmkv/warmkv/server/wire"
)

// dataPath is the prefix of the routes that the page calls.
const dataPath = "/warmkv/page"

// Config holds the page's dependencies other than the service.
type Config struct {
	Prices      *billing.Prices  // nil selects the built-in prices
	PriceName   string           // the server's --price; "" selects billing.DefaultPrice
	RequiresKey bool             // the server refuses requests without a known API key
	Lab         Lab              // nil makes the lessons that need a server of their own unavailable
	Now         func() time.Time // nil selects time.Now
}

type handlers struct {
	Config
	service wire.Service
	// instanceID differs in each run of the server, which lets an open page detect a restart.
	instanceID string
	// lessonSemaphore admits one lesson at a time, since two would disturb each other's timings.
	lessonSemaphore chan struct{}
}

// Mount adds the page, which holds no data, to public. It adds the data routes to authenticated, whose middleware
// must set wire.Viewer.
func Mount(public, authenticated gin.IRouter, service wire.Service, config Config) {
	if config.Prices == nil {
		prices, err := billing.Load(nil)
		if err != nil {
			panic(err) // the built-in price file is embedded, and tested
		}
		config.Prices = prices
	}
	if config.Now == nil {
		config.Now = time.Now
	}
	h := &handlers{Config: config, service: service, instanceID: rand.Text(), lessonSemaphore: make(chan struct{}, 1)}
	public.GET("/", servePage)
	data := authenticated.Group(dataPath, requireKey)
	data.GET("/setup", handleJSON(h.getSetup))
	data.GET("/live", handleJSON(h.getLiveUpdate))
	data.GET("/tree", handleJSON(h.getTree))
	data.GET("/branch", handleJSON(h.getBranch))
	data.POST("/inspect", handleStream(h.inspectDraft))
	data.POST("/complete", handleStream(h.completeDraft))
	data.POST("/lessons/:id", handleStream(h.runLesson))
}

// requireKey refuses callers without a key, who would otherwise see all requests that were sent without one.
func requireKey(c *gin.Context) {
	c.Header("Cache-Control", "no-store")
	viewer := wire.Viewer(c)
	if !viewer.Owner && viewer.Key == chat.KeyDigest("") {
		writeError(c, chat.Errorf(chat.Unauthorized, "open the link that `warmkv page` prints, or give an API key"))
	}
}

// An errorBody is an error as a whole response, or as the last line of a stream.
type errorBody struct {
	Error struct {
		Message string `json:"message"`
	} `json:"error"`
}

func newErrorBody(err error) (body errorBody) {
	body.Error.Message = wire.AsError(err).Message
	return body
}

func writeError(c *gin.Context, err error) { wire.Fail(c, wire.AsError(err), newErrorBody(err)) }

// handleJSON adapts a function that returns a response body.
func handleJSON[T any](getBody func(*gin.Context) (T, error)) gin.HandlerFunc {
	return func(c *gin.Context) {
		body, err := getBody(c)
		if err != nil {
			writeError(c, err)
			return
		}
		wire.JSON(c, http.StatusOK, body)
	}
}
