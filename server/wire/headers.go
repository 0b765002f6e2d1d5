package wire

import (
	"context"
	"fmt"
	"net/http"

	"github.com/warmkv/warmkv/internal/chat"
)

// receiptIDHeaders all hold the receipt's id. OpenAI's SDKs expose the second as the request id, Anthropic's the third.
var receiptIDHeaders = []string{"Warmkv-Receipt-Id", "X-Request-Id", "Request-Id"}

// ExposedHeaders are the response headers that a cross-origin script may read.
const ExposedHeaders = "Retry-After, Server-Timing, Warmkv-Receipt-Id, X-Request-Id, Request-Id"

// A receiptHeaderService describes the first completion of one HTTP request in the response's headers.
type receiptHeaderService struct {
	Service
	header       http.Header
	hasCompleted bool
}

func (s *receiptHeaderService) Complete(
	ctx context.Context, req *chat.Request, emit func(chat.Event) error,
) (*chat.Reply, error) {
	if s.hasCompleted {
		return s.Service.Complete(ctx, req, emit)
	}
	s.hasCompleted = true
	relay := emit // nil stays nil: the service retries only a request that has no listener
	if emit != nil {
		relay = func(event chat.Event) error {
			if event.Accepted != nil { // a stream sends its headers with this event
				s.setReceiptID(event.Accepted.ID)
			}
			return emit(event)
		}
	}
	reply, err := s.Service.Complete(ctx, req, relay)
	if err != nil {
		for _, name := range receiptIDHeaders {
			s.header.Del(name)
		}
		return nil, err
	}
	s.setReceiptID(reply.Receipt.ID)
	s.header.Set("Server-Timing", formatServerTiming(reply.Receipt))
	return reply, nil
}

func (s *receiptHeaderService) setReceiptID(id string) {
	for _, name := range receiptIDHeaders {
		s.header.Set(name, id)
	}
}

func formatServerTiming(r *chat.Receipt) string {
	p := r.Phases
	return fmt.Sprintf(`cache;desc="%s %d/%d", ttft;dur=%.3f, load;dur=%.3f, queue;dur=%.3f, tokenize;dur=%.3f, `+
		`save;dur=%.3f, restore;dur=%.3f, prefill;dur=%.3f, decode;dur=%.3f`,
		r.Source, r.ReusedTokens, r.PromptTokens, r.TTFT, p.Load, p.Queue, p.Tokenize,
		p.Save, p.Restore, p.Prefill, r.Decode)
}
