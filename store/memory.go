package store

import (
	"context"
	"fmt"
)

// Memory is a Store within one process, holding at most 512 MiB. The zero
// value is empty and ready. It must not be copied after first use.
type Memory struct{ table table }

// Set implements [Store].
func (m *Memory) Set(ctx context.Context, key string, value []byte) error {
	return m.do(ctx, "Set", key, value, func(key string) error {
		return m.table.set(key, string(value))
	})
}

// Get implements [Store].
func (m *Memory) Get(ctx context.Context, key string) (value []byte, err error) {
	err = m.do(ctx, "Get", key, nil, func(key string) error {
		return m.table.await(ctx, func() (string, bool) {
			held, ok := m.table.values[key]
			if ok {
				value = []byte(held)
			}
			return key, ok
		})
	})
	return value, err
}

// Delete implements [Store].
func (m *Memory) Delete(ctx context.Context, key string) error {
	return m.do(ctx, "Delete", key, nil, func(key string) error {
		m.table.remove(key)
		return nil
	})
}

func (m *Memory) do(ctx context.Context, name, key string, value []byte, call func(key string) error) error {
	raw, err := admit(ctx, key, value)
	if err == nil {
		m.table.mu.Lock()
		err = call(raw)
		m.table.mu.Unlock()
	}
	if err != nil {
		return fmt.Errorf("store: %s %.100q: %w", name, key, err)
	}
	return nil
}
