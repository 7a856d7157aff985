// Prints, as JSON, what an x86-64 machine can do at best with a given number of threads: bytes read
// from memory, and multiply-adds on values that are already in registers, each a second. It is
// compiled for the machine that builds it, and uses the widest instructions that suri would.

#include <immintrin.h>
#include <sys/mman.h>

#include <algorithm>

#include <chrono>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <thread>
#include <vector>

namespace {

#if defined(__AVX512VNNI__)
using Vector = long long __attribute__((vector_size(64)));
#else
using Vector = long long __attribute__((vector_size(32)));
#endif
constexpr int kLanes = sizeof(Vector) / sizeof(float);
using Floats = float __attribute__((vector_size(sizeof(Vector))));

constexpr size_t kBytes = size_t{512} << 20;  // far more than any cache
constexpr int kSteps = 20'000'000;
/// Enough independent sums to hide an instruction's latency.
constexpr int kSums = 12;

/// Makes the compiler compute `x` here, and forget its value.
Vector kept(Vector x) {
  asm volatile("" : "+v"(x));
  return x;
}

/// The best of a few tries at `work(thread)` on all threads at once; it returns the amount done.
template <class Work>
double best_rate(int threads, const Work& work) {
  double best = 0;
  for (int attempt = 0; attempt < 5; ++attempt) {
    const auto start = std::chrono::steady_clock::now();
    std::vector<std::jthread> others;
    for (int thread = 1; thread < threads; ++thread) others.emplace_back(work, thread);
    const double amount = work(0) * threads;
    others.clear();
    const std::chrono::duration<double> seconds = std::chrono::steady_clock::now() - start;
    best = std::max(best, amount / seconds.count());
  }
  return best;
}

double read_all(const Vector* begin, size_t count) {
  constexpr int kAhead = 2048 / sizeof(Vector);
  constexpr int kLine = 64 / sizeof(Vector);
  Vector sum{};
  for (const Vector* line = begin; line < begin + count; line += kLine) {
    __builtin_prefetch(line + kAhead);
    for (int i = 0; i < kLine; ++i) sum ^= line[i];
  }
  kept(sum);
  return static_cast<double>(count * sizeof(Vector));
}

/// `step(sum, x)` does `products` multiply-adds.
template <class Step>
double multiply_rate(int threads, int products, const Step& step) {
  return best_rate(threads, [&](int /*thread*/) {
    Vector sums[kSums] = {};
    Vector x{};
    for (int i = 0; i < kSteps; ++i) {
#pragma GCC unroll 12
      for (int k = 0; k < kSums; ++k) {
        x = kept(x);
        sums[k] = kept(step(sums[k], x));
      }
    }
    return 1.0 * kSteps * kSums * products;
  });
}

}  // namespace

int main(int argc, char** argv) {
  const int threads = argc == 2 ? static_cast<int>(std::strtol(argv[1], nullptr, 10)) : 0;
  void* memory = mmap(nullptr, kBytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (threads < 1 || memory == MAP_FAILED) {
    std::fputs("usage: machine_limits THREADS, with 512 MiB of memory free\n", stderr);
    return 2;
  }
  madvise(memory, kBytes, MADV_HUGEPAGE);
  std::memset(memory, 1, kBytes);
  const size_t share = kBytes / sizeof(Vector) / 2 / threads * 2;
  const double bytes = best_rate(threads, [&](int thread) {
    return read_all(static_cast<const Vector*>(memory) + thread * share, share);
  });
  const double floats = multiply_rate(threads, kLanes, [](Vector sum, Vector x) {
    return Vector(Floats(x) * Floats(x) + Floats(sum));  // which the compiler fuses
  });
#if defined(__AVX512VNNI__) || defined(__AVXVNNI__)
  const double narrow = multiply_rate(threads, 4 * kLanes, [](Vector sum, Vector x) {
#if defined(__AVX512VNNI__)
    return _mm512_dpbusd_epi32(sum, x, x);
#else
    return _mm256_dpbusd_avx_epi32(sum, x, x);
#endif
  });
  const double wide = narrow;
#else
  // Products of narrow weights are summed in 16 bits. Those of 8-bit weights must be widened.
  const double narrow = multiply_rate(threads, 32, [](Vector sum, Vector x) {
    return _mm256_add_epi16(sum, _mm256_maddubs_epi16(x, x));
  });
  const double wide = multiply_rate(threads, 32, [](Vector sum, Vector x) {
    return _mm256_add_epi32(sum, _mm256_madd_epi16(_mm256_maddubs_epi16(x, x), x));
  });
#endif
  double brain = floats;
#if defined(__AVX512VNNI__) && defined(__AVX512BF16__)
  brain = std::max(brain, multiply_rate(threads, 2 * kLanes, [](Vector sum, Vector x) {
                     return Vector(_mm512_dpbf16_ps(Floats(sum), __m512bh(x), __m512bh(x)));
                   }));
#endif
  std::printf("{\"bytes\": %g, \"narrow\": %g, \"wide\": %g, \"float\": %g, \"brain\": %g}\n",
              bytes, narrow, wide, floats, brain);
}
