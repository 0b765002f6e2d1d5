package service

import (
	"errors"
	"time"

	"github.com/warmkv/warmkv/internal/chat"
	"github.com/warmkv/warmkv/internal/records"
)

// docs/limits.md states these.
const (
	diskRecordBytes   = 512 << 20
	memoryRecordBytes = 32 << 20 // with the disk tier off
	maxRecordTTL      = 30 * 24 * time.Hour
)

func openRecords(options Options) *records.Store {
	recordOptions := records.Options{Budget: memoryRecordBytes, Now: options.Now}
	if options.DiskBudget > 0 {
		recordOptions.Directory, recordOptions.Budget = options.Directory, diskRecordBytes
	}
	return records.New(recordOptions)
}

// PutRecord stores record. Without an expiry it is kept for the TTL, and at most maxRecordTTL.
func (s *Service) PutRecord(record chat.Record) error {
	if record.Expires.IsZero() {
		ttl := maxRecordTTL
		if s.options.TTL > 0 {
			ttl = min(ttl, s.options.TTL)
		}
		record.Expires = s.readWallClock().Add(ttl)
	}
	s.followClearings()
	err := s.records.Put(record)
	switch {
	case errors.Is(err, records.ErrFull):
		return chat.Errorf(chat.Busy, "%v", err)
	case !errors.Is(err, chat.ErrNoRecord):
		s.warn("a record could not be stored", err)
	}
	return err
}

// GetRecord returns a record, or chat.ErrNoRecord.
func (s *Service) GetRecord(key chat.RecordKey) (chat.Record, error) {
	s.followClearings()
	return s.records.Get(key)
}

// VisitRecords calls visit with each of a tenant's records of one kind, in no order.
func (s *Service) VisitRecords(secret chat.Secret, kind chat.RecordKind, visit func(chat.Record) error) error {
	s.followClearings()
	return s.records.Visit(secret, kind, visit)
}

// DeleteRecord removes a record and its pin. It returns chat.ErrNoRecord if there was no record.
func (s *Service) DeleteRecord(key chat.RecordKey) error {
	if key.Kind == chat.ExplicitCache {
		if err := s.store.SetLeaseExpiry(records.Name(key), time.Time{}); err != nil {
			return err
		}
	}
	return s.records.Delete(key)
}
