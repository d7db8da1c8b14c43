#include "textflag.h"

// run jumps to a kernel, which returns to run's caller. The kernel gets:
//
//	R0      dst
//	R7, R8  the first two sources
//	R1, R2  the start and end of the other sources' slice headers
//	R3      count
//	R4, R5  from and to
//	R6      stream
TEXT ·run(SB), NOSPLIT|NOFRAME, $0-49
	MOVD  kernel+0(FP), R9
	MOVD  dst+8(FP), R0
	MOVD  srcs+16(FP), R1
	MOVD  count+24(FP), R3
	MOVD  from+32(FP), R4
	MOVD  to+40(FP), R5
	MOVBU stream+48(FP), R6
	MOVD  0(R1), R7
	MOVD  24(R1), R8
	ADD   R3<<1, R3, R2
	ADD   R2<<3, R1, R2
	ADD   $48, R1
	JMP   (R9)

TEXT ·streamGroups(SB), NOSPLIT, $0-24
	MOVD dst+0(FP), R0
	MOVD src+8(FP), R1
	MOVD bytes+16(FP), R2

loop:
	FLDPQ.P 32(R1), (F0, F1)
	WORD    $0xac000400      // stnp q0, q1, [x0]
	ADD     $32, R0
	SUBS    $32, R2
	BNE     loop
	DMB     $0xa             // ISHST
	RET
