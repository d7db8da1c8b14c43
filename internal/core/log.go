package core

import (
	"context"
	"log/slog"
	"time"
)

// Debug writes a debug record to the default logger's handler. GOCCL_LOG has
// asked for it, so it does so whatever the handler's level is.
func Debug(message string, attrs ...slog.Attr) {
	record := slog.NewRecord(time.Now(), slog.LevelDebug, "goccl: "+message, 0)
	record.AddAttrs(attrs...)
	_ = slog.Default().Handler().Handle(context.Background(), record) // as slog itself does
}

func (s *state) log(message, key, value string) {
	Debug(message, slog.Int("rank", s.world(s.rank)), slog.Uint64("comm", s.team.ID()&0xffff), slog.String(key, value))
}
