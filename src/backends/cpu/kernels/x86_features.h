#pragma once

// What an x86-64 processor and its system can run. The compilers' own test knows only Intel's and
// AMD's processors, and each compiler lacks a name for one of these.

#include <cpuid.h>

namespace suri::cpu {

struct X86Features {
  X86Features() {
    const Leaf basic = leaf(1, 0);
    if (!has(basic.ecx, bit_OSXSAVE | bit_AVX | bit_FMA | bit_F16C)) return;
    // The registers that the system saves when it switches threads.
    constexpr unsigned kYmmState = 0x06;
    constexpr unsigned kZmmState = 0xE0;
    unsigned saved = 0;
    asm volatile("xgetbv" : "=a"(saved) : "c"(0) : "edx");

    const Leaf extended = leaf(7, 0);
    const Leaf later = extended.eax >= 1 ? leaf(7, 1) : Leaf{};
    avx2 = has(saved, kYmmState) && has(extended.ebx, bit_AVX2);
    avx_vnni = avx2 && has(later.eax, bit_AVXVNNI);
    avx512_vnni = avx2 && has(saved, kZmmState) && has(extended.ecx, bit_AVX512VNNI) &&
                  has(extended.ebx, bit_AVX512F | bit_AVX512DQ | bit_AVX512BW | bit_AVX512VL);
    avx512_bf16 = avx512_vnni && has(later.eax, bit_AVX512BF16);
    is_amd = leaf(0, 0).ebx == signature_AMD_ebx;
  }

  /// With FMA and F16C.
  bool avx2 = false;
  bool avx_vnni = false;
  /// With AVX-512 F, DQ, BW and VL.
  bool avx512_vnni = false;
  bool avx512_bf16 = false;
  bool is_amd = false;

 private:
  struct Leaf {
    unsigned eax, ebx, ecx, edx;
  };

  /// Zeros if the processor has no such leaf.
  static Leaf leaf(unsigned number, unsigned subleaf) {
    Leaf found{};
    __get_cpuid_count(number, subleaf, &found.eax, &found.ebx, &found.ecx, &found.edx);
    return found;
  }

  static bool has(unsigned bits, unsigned wanted) { return (bits & wanted) == wanted; }
};

}  // namespace suri::cpu
