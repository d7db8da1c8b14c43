package core

import (
	"cmp"

	"github.com/goccl/goccl/internal/engine"
	"github.com/goccl/goccl/internal/view"
)

// pieceBytes is how much of a transfer is staged at a time on the host. Each
// peer and direction in use needs that much.
const pieceBytes = 256 << 10

// runTransfers runs the sends and receives on the host, each in its own turn.
func (r *request) runTransfers() error {
	whole := r.s.traits.Checks
	for i := range r.transfers {
		op := &r.transfers[i]
		whole = whole && r.s.reachable(op, *op.Data())
	}
	if !whole {
		return r.eachTransfer(r.transferInPieces)
	}
	for i := range r.transfers {
		r.transfers[i].Turn, r.transfers[i].Grouped = &r.turns[i], i > 0
	}
	return r.s.engine.Run(r, r.transfers)
}

// eachTransfer calls do for all transfers at once, each when its turn has come.
func (r *request) eachTransfer(do func(op *engine.Op) error) error {
	inTurn := func(i int) error {
		err := r.await(&r.turns[i])
		if err == nil {
			err = do(&r.transfers[i])
		}
		if err != nil {
			r.blame(err)
		}
		r.turns[i].Done()
		return err
	}
	var others []<-chan error
	for i := 1; i < len(r.transfers); i++ {
		others = append(others, r.aside(func() error { return inTurn(i) }))
	}
	err := inTurn(0)
	for _, other := range others {
		err = cmp.Or(err, <-other)
	}
	return err
}

// transferInPieces stages a transfer. Its peer either does the same, or is on
// an engine that does not care how a transfer is cut.
func (r *request) transferInPieces(op *engine.Op) error {
	data := *op.Data()
	if _, err := r.comparePair(op.Kind, op.Peer, op.Mark); err != nil || data.Size() == 0 {
		return err
	}
	area, err := r.s.engine.Lend(min(data.Size(), pieceBytes))
	if err != nil {
		return err
	}
	defer r.s.engine.Return(area)
	p := program{request: r}
	p.transferThrough(op, area)
	return p.flush()
}

// transferThrough passes a transfer through area, piece by piece.
func (p *program) transferThrough(op *engine.Op, area view.View) {
	data := *op.Data()
	for at := 0; at < data.Size() && p.err == nil; at += area.Size() {
		n := min(area.Size(), data.Size()-at)
		piece := engine.Op{Kind: op.Kind, Type: op.Type, Peer: op.Peer}
		*piece.Data() = area.Cut(0, n)
		if op.Kind == engine.Send {
			p.copy(piece.Send, data.Cut(at, n))
		}
		p.alone(piece)
		if op.Kind == engine.Recv {
			p.copy(data.Cut(at, n), piece.Recv)
		}
	}
}

// transferAlone runs a call that is one transfer, on a GPU. Only if its peer's
// is too can both wait for the other's mark, and so agree to go in pieces.
func (r *request) transferAlone() error {
	op := &r.transfers[0]
	mark := op.Mark
	if !r.s.reachable(op, *op.Data()) {
		mark.Flags = engine.Staged
	}
	if err := r.await(&r.turns[0]); err != nil {
		return err
	}
	flags, err := r.comparePair(op.Kind, op.Peer, mark)
	switch {
	case err != nil:
		return err
	case flags != engine.Staged:
		return r.launch()
	}
	if err := r.takeGPU(); err != nil {
		return err
	}
	r.program.transferThrough(op, r.s.area)
	return r.program.finish()
}

// compareTransfers compares the marks of transfers that are going whole.
func (r *request) compareTransfers() error {
	if r.s.board == nil {
		return r.eachTransfer(func(op *engine.Op) error {
			_, err := r.comparePair(op.Kind, op.Peer, engine.Mark{Hash: op.Mark.Hash, Flags: engine.Unstaged})
			return err
		})
	}
	marks := make([]engine.Op, len(r.transfers))
	for i := range marks {
		op := &r.transfers[i]
		marks[i] = engine.Op{
			Kind: op.Kind, Peer: op.Peer, Grouped: i > 0, Turn: &r.turns[i],
			Mark: engine.Mark{Hash: op.Mark.Hash, Flags: engine.Unstaged},
		}
	}
	return r.s.board.Run(r, marks)
}

// addTransfers puts transfers into the open group of a GPU's program. One in
// host memory is staged whole: in pieces it could not progress with the others.
func (p *program) addTransfers(transfers []engine.Op) {
	for i := range transfers {
		op := engine.Op{Kind: transfers[i].Kind, Type: transfers[i].Type, Peer: transfers[i].Peer}
		data := *transfers[i].Data()
		if *op.Data() = data; !p.s.reachable(&op, data) && p.err == nil {
			var copied view.View
			if copied, p.err = p.s.engine.Lend(data.Size()); p.err != nil {
				return
			}
			p.lent, *op.Data() = append(p.lent, copied), copied
			if op.Kind == engine.Send {
				p.copy(copied, data)
			} else {
				p.copyLater(data, copied)
			}
		}
		if data.Size() > 0 {
			p.add(op)
		}
	}
}
