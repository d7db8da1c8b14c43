package cudart

// CopyPieceBytes lets a test make small copies take several pieces.
var CopyPieceBytes = &copyPieceBytes

// ForgetPTX makes m like a module that was loaded from a binary image.
func (m *Module) ForgetPTX() { m.ptx = "" }
