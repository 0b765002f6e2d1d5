package service

import (
	"time"

	"github.com/warmkv/warmkv/internal/chat"
)

// followClearings drops from memory what `warmkv cache clear` has asked to erase: state, and every copy of the text.
func (s *Service) followClearings() {
	if s.options.Directory == "" {
		return
	}
	clearings, err := s.options.Directory.ReadClearings()
	s.warn("the record of `cache clear` commands could not be read", err)

	s.clearingMu.Lock()
	defer s.clearingMu.Unlock()
	for _, clearing := range clearings {
		if !clearing.At.After(s.lastClearing) {
			continue
		}
		s.lastClearing = clearing.At
		s.requests.markCleared(clearing.Covers)
		s.store.Clear(clearing)
		_, err := s.records.Clear(clearing)
		s.warn("cleared records could not be removed", err)
		for _, r := range s.models.listRunners() {
			covers := func(used time.Time) bool { return clearing.Covers(r.info.Name, used) }
			r.forgetText(covers)
			r.scheduler.Clear(covers)
			if clearing.Model == "" || clearing.Model == r.info.Name {
				r.tokenizer.Clear()
			}
		}
		s.history.Forget(clearing.Covers)
		s.receipts.removeQuotations(func(receipt *chat.Receipt) bool { return clearing.Covers(receipt.Model, receipt.Time) })
	}
}

// expireQuotations removes the excerpts of prompts from receipts that are older than the TTL,
// and the conversations that prefetches and predictions hold.
func (s *Service) expireQuotations() {
	if ttl, now := s.options.TTL, s.readWallClock(); ttl > 0 {
		s.receipts.removeQuotations(func(receipt *chat.Receipt) bool { return now.Sub(receipt.Time) >= ttl })
		for _, r := range s.models.listRunners() {
			r.forgetText(func(used time.Time) bool { return now.Sub(used) >= ttl })
		}
	}
}
