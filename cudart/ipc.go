package cudart

import (
	"errors"

	"github.com/goccl/goccl/buffer"
	"github.com/goccl/goccl/internal/bind/cuda"
	"github.com/goccl/goccl/internal/bind/dl"
	"github.com/goccl/goccl/internal/view"
)

// IPCHandle lets another process on this machine import a buffer. It is plain
// data: encoding/binary, gob and json all carry it.
type IPCHandle struct {
	Allocation  [64]byte // the CUipcMemHandle of the whole allocation
	OffsetBytes int64    // of the buffer, within it
	Len         int64    // in elements
	DType       buffer.DType
}

// ExportIPC returns a handle for b, which is any part of memory from [Alloc] or
// cudaMalloc (cuIpcGetMemHandle). Importers must close before the owner frees it.
func ExportIPC(b buffer.Buffer) (IPCHandle, error) {
	if err := view.View(b).Err(); err != nil {
		return IPCHandle{}, failed("ExportIPC", err)
	}
	device, ok := b.Device()
	if !ok || b.Len() == 0 {
		return IPCHandle{}, refuse("ExportIPC", "the buffer is %v, want at least one element on a GPU", b)
	}
	in, err := primary(device)
	if err != nil {
		return IPCHandle{}, err
	}
	var base uintptr
	var bytes uint64
	if err := check(cuda.MemGetAddressRange(in, &base, &bytes, b.Addr())); err != nil {
		return IPCHandle{}, err
	}
	var handle cuda.IPCMemHandle
	if err := check(cuda.IpcGetMemHandle(in, &handle, base)); err != nil {
		return IPCHandle{}, err
	}
	return IPCHandle{handle.Reserved, int64(b.Addr() - base), int64(b.Len()), b.DType()}, nil
}

// ImportIPC maps another process's buffer for a device, with peer access if it
// lives on another GPU (cuIpcOpenMemHandle). The exporting process cannot import it.
func ImportIPC(device int, h IPCHandle) (*Memory, error) {
	want, err := sizeOf("ImportIPC", h.DType, int(h.Len))
	if err != nil {
		return nil, err
	}
	m := &Memory{free: cuda.IpcCloseMemHandle}
	err = m.create(device, func(in *dl.Context, addr *uintptr) dl.Status {
		return cuda.IpcOpenMemHandle(in, addr, cuda.IPCMemHandle{Reserved: h.Allocation}, cuda.IPCMemLazyEnablePeerAccess)
	})
	if err != nil {
		return nil, err
	}
	addr := m.handle.Load()
	var base uintptr
	var bytes uint64
	err = check(cuda.MemGetAddressRange(m.in, &base, &bytes, addr))
	if err == nil && (h.OffsetBytes < 0 || uint64(h.OffsetBytes)+want > bytes) {
		err = refuse("ImportIPC", "the handle names %d bytes at offset %d, want them within %d", want, h.OffsetBytes, bytes)
	}
	if err != nil {
		return nil, errors.Join(err, m.Close())
	}
	m.buf = buffer.OnDevice(device, addr+uintptr(h.OffsetBytes), h.DType, int(h.Len))
	return m, nil
}

// IPCEventHandle lets another process on this machine import an event.
type IPCEventHandle [64]byte

// ExportIPC returns a handle for an event made with Interprocess (cuIpcGetEventHandle).
func (e *Event) ExportIPC() (IPCEventHandle, error) {
	event, err := e.use("ExportIPC")
	if err != nil {
		return IPCEventHandle{}, err
	}
	if !e.opts.Interprocess {
		return IPCEventHandle{}, refuse("ExportIPC", "the event is local, want one made with EventOptions.Interprocess")
	}
	var handle cuda.IPCEventHandle
	err = check(cuda.IpcGetEventHandle(e.in, &handle, event))
	return handle.Reserved, err
}

// ImportIPCEvent opens an event that another process exported (cuIpcOpenEventHandle).
func ImportIPCEvent(device int, h IPCEventHandle) (*Event, error) {
	e := new(Event)
	return made(e, e.create(device, func(in *dl.Context, event *uintptr) dl.Status {
		return cuda.IpcOpenEventHandle(in, event, cuda.IPCEventHandle{Reserved: h})
	}))
}
