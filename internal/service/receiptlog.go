package service

import (
	"slices"
	"sync"

	"github.com/warmkv/warmkv/internal/chat"
)

// A receiptLog holds the latest receipts, oldest first.
type receiptLog struct {
	mu        sync.Mutex
	entries   []receiptEntry
	observers []func(*chat.Receipt)
}

type receiptEntry struct {
	key string
	*chat.Receipt
}

func (l *receiptLog) add(key string, receipt *chat.Receipt) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if len(l.entries) == maxReceipts {
		l.entries[0] = receiptEntry{}
		l.entries = l.entries[1:]
	}
	l.entries = append(l.entries, receiptEntry{key, receipt})
	for _, observer := range l.observers {
		observer(receipt)
	}
}

// findIndex returns the index of a receipt that v may see, or -1. Recent ones are asked for most.
func (l *receiptLog) findIndex(v chat.Viewer, id string) int {
	for i, entry := range slices.Backward(l.entries) {
		if entry.ID == id && v.Sees(entry.key) {
			return i
		}
	}
	return -1
}

// removeQuotations drops the excerpts of prompts from the receipts that covers selects.
func (l *receiptLog) removeQuotations(covers func(*chat.Receipt) bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for i, entry := range l.entries {
		if entry.Miss != nil && (entry.Miss.Before != "" || entry.Miss.Now != "") && covers(entry.Receipt) {
			// Readers hold receipts without the lock, so this one is replaced.
			receipt, miss := *entry.Receipt, *entry.Miss
			receipt.Miss, miss.Before, miss.Now = &miss, "", ""
			l.entries[i].Receipt = &receipt
		}
	}
}

// Receipt finds one recent receipt.
func (s *Service) Receipt(v chat.Viewer, id string) (*chat.Receipt, bool) {
	l := &s.receipts
	l.mu.Lock()
	defer l.mu.Unlock()
	if i := l.findIndex(v, id); i >= 0 {
		return l.entries[i].Receipt, true
	}
	return nil, false
}

// Receipts lists recent receipts, oldest first, that came after the one with the given id. An unknown id lists all.
func (s *Service) Receipts(v chat.Viewer, after string) (receipts []*chat.Receipt) {
	l := &s.receipts
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, entry := range l.entries[l.findIndex(v, after)+1:] {
		if v.Sees(entry.key) {
			receipts = append(receipts, entry.Receipt)
		}
	}
	return receipts
}

// Observe calls observer with every later receipt. It must not block, or call the Service.
func (s *Service) Observe(observer func(*chat.Receipt)) {
	s.receipts.mu.Lock()
	defer s.receipts.mu.Unlock()
	s.receipts.observers = append(s.receipts.observers, observer)
}
