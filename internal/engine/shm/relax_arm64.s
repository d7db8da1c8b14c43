#include "textflag.h"

// YIELD does nothing on most cores; ISB pauses for some nanoseconds.
TEXT ·relax(SB), NOSPLIT, $0-0
	ISB $15
	RET
