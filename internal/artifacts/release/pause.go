package release

import (
	"debug/elf"
	"encoding/binary"
)

// A pod's pause process only holds its namespaces. These binaries ignore SIGCHLD, which makes the kernel reap orphans,
// and then sleep until they are killed.
var (
	pauseAMD64 = []byte{
		0x6a, 0, 0x6a, 0, 0x6a, 0, 0x6a, 1, // push a sigaction whose handler is SIG_IGN
		0x48, 0x89, 0xe6, // rsi = rsp
		0xbf, 17, 0, 0, 0, // edi = SIGCHLD
		0x31, 0xd2, // edx = 0
		0x41, 0xba, 8, 0, 0, 0, // r10d = the size of a signal set
		0xb8, 13, 0, 0, 0, 0x0f, 0x05, // rt_sigaction
		0xb8, 34, 0, 0, 0, 0x0f, 0x05, // pause
		0xeb, 0xf7, // jump back to pause
	}
	pauseARM64 = []uint32{
		0xd2800020, 0xa9bf7fff, 0xa9bf7fe0, // push a sigaction whose handler is SIG_IGN
		0x910003e1,                         // x1 = sp
		0xd2800220, 0xd2800002, 0xd2800103, // x0 = SIGCHLD, x2 = 0, x3 = the size of a signal set
		0xd28010c8, 0xd4000001, // rt_sigaction
		0xd2800000, 0xd2800001, 0xd2800002, 0xd2800003, // x0 to x3 = 0
		0xd2800928, 0xd4000001, // ppoll, on nothing and for ever
		0x17fffffa, // jump back to its arguments
	}
)

// pauseProgram returns a static ELF executable.
func pauseProgram(arch string) []byte {
	// Only values of fixed size are appended, which cannot fail.
	machine, code := elf.EM_X86_64, pauseAMD64
	if arch == "arm64" {
		machine = elf.EM_AARCH64
		code, _ = binary.Append(nil, binary.LittleEndian, pauseARM64)
	}
	const base, headerSize, segmentSize = 0x400000, 64, 56
	size := uint64(headerSize + segmentSize + len(code))
	program, _ := binary.Append(nil, binary.LittleEndian, elf.Header64{
		Ident:   [elf.EI_NIDENT]byte{0x7f, 'E', 'L', 'F', byte(elf.ELFCLASS64), byte(elf.ELFDATA2LSB), byte(elf.EV_CURRENT)},
		Type:    uint16(elf.ET_EXEC),
		Machine: uint16(machine),
		Version: uint32(elf.EV_CURRENT),
		Entry:   base + headerSize + segmentSize,
		Phoff:   headerSize, Ehsize: headerSize, Phentsize: segmentSize, Phnum: 1,
	})
	program, _ = binary.Append(program, binary.LittleEndian, elf.Prog64{
		Type: uint32(elf.PT_LOAD), Flags: uint32(elf.PF_R | elf.PF_X),
		Vaddr: base, Paddr: base, Filesz: size, Memsz: size, Align: 0x10000,
	})
	return append(program, code...)
}
