#pragma once

// The fixed vectors of the IQ1, IQ2 and IQ3 formats, one byte an element, the first lowest.
// They are ggml's, whose notice is in third-party/ggml.

#include <array>
#include <cstdint>

namespace suri {

/// Magnitudes of 8, 25 and 43.
extern const std::array<uint64_t, 256> kCodebookIq2Xxs;
extern const std::array<uint64_t, 512> kCodebookIq2Xs;
extern const std::array<uint64_t, 1024> kCodebookIq2S;
/// Magnitudes up to 62.
extern const std::array<uint32_t, 256> kCodebookIq3Xxs;
/// Odd magnitudes up to 15.
extern const std::array<uint32_t, 512> kCodebookIq3S;
/// -1, 0 and 1, as 0, 8 and 16.
extern const std::array<uint64_t, 2048> kCodebookIq1;

}  // namespace suri
