#include "textflag.h"

// run jumps to a kernel, which returns to run's caller. The kernel gets:
//
//	DI      dst
//	R8, R9  the first two sources
//	SI, CX  the start and end of the other sources' slice headers
//	DX      count
//	AX, BX  from and to
//	R12     stream
TEXT ·run(SB), NOSPLIT|NOFRAME, $0-49
	MOVQ    kernel+0(FP), R10
	MOVQ    dst+8(FP), DI
	MOVQ    srcs+16(FP), SI
	MOVQ    count+24(FP), DX
	MOVQ    from+32(FP), AX
	MOVQ    to+40(FP), BX
	MOVBQZX stream+48(FP), R12
	MOVQ    0(SI), R8
	MOVQ    24(SI), R9
	LEAQ    (DX)(DX*2), CX
	LEAQ    (SI)(CX*8), CX
	ADDQ    $48, SI
	JMP     R10

TEXT ·streamGroups(SB), NOSPLIT, $0-24
	MOVQ dst+0(FP), DI
	MOVQ src+8(FP), SI
	MOVQ bytes+16(FP), CX
	JMP  check

wide:
	VMOVDQU  0(SI), Y0
	VMOVDQU  32(SI), Y1
	VMOVDQU  64(SI), Y2
	VMOVDQU  96(SI), Y3
	VMOVNTDQ Y0, 0(DI)
	VMOVNTDQ Y1, 32(DI)
	VMOVNTDQ Y2, 64(DI)
	VMOVNTDQ Y3, 96(DI)
	ADDQ     $128, SI
	ADDQ     $128, DI

check:
	SUBQ $128, CX
	JGE  wide
	ADDQ $128, CX
	JEQ  done

narrow:
	VMOVDQU  (SI), Y0
	VMOVNTDQ Y0, (DI)
	ADDQ     $32, SI
	ADDQ     $32, DI
	SUBQ     $32, CX
	JNE      narrow

done:
	SFENCE
	VZEROUPPER
	RET
