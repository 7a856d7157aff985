#include "backends/cpu/kv_cache.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <utility>

namespace suri::cpu {
namespace {

constexpr Half kNotANumber{0x7E00};

/// Quantizes a head block by block. `put(channel, level)` places a level, and `scales` is the
/// slot's first. Returns false if the head holds a NaN, which is stored as zero.
template <class Put>
bool quantize_head(const float* head, int size, Half* scales, const Put& put) {
  bool clean = true;
  for (int begin = 0; begin < size; begin += State::kBlockValues, scales += kPageTokens) {
    const int count = std::min(State::kBlockValues, size - begin);
    std::array<float, State::kBlockValues> block;
    float largest = 0;
    for (int i = 0; i < count; ++i) {
      const float x = head[begin + i];
      clean = clean && !std::isnan(x);
      block[i] = std::isnan(x) ? 0 : std::clamp(x, -State::kLargest, State::kLargest);
      largest = std::max(largest, std::abs(block[i]));
    }
    *scales = Half::from(largest / 127);
    const float step = scales->bits == 0 ? 1 : largest / 127;
    for (int i = 0; i < count; ++i) put(begin + i, static_cast<int8_t>(std::rint(block[i] / step)));
  }
  return clean;
}

/// Copies `bytes`, a power of two, from each of some lines. Knowing that size makes each a single
/// move.
template <size_t Bytes = sizeof(Half) * State::kLargestBlock>
void copy_from_lines(const std::byte* from, std::byte* to, size_t bytes, int lines, size_t stride) {
  if constexpr (Bytes > 1) {
    if (bytes < Bytes) return copy_from_lines<Bytes / 2>(from, to, bytes, lines, stride);
  }
  for (int line = 0; line < lines; ++line)
    std::memcpy(to + line * stride, from + line * stride, Bytes);
}

}  // namespace

KvCache::KvCache(const Kernels& kernels, const State& state)
    : kernels_(kernels),
      state_(state),
      key_levels_(levels_for(state.key_size)),
      value_levels_(levels_for(state.value_size)),
      key_bytes_(bytes_for(state.key_type, state.key_size)),
      value_bytes_(bytes_for(state.value_type, state.value_size)),
      pages_(state.heads * (key_bytes_ + value_bytes_)) {}

// A strip's height is a power of two, and a mask is far quicker than a division.

size_t KvCache::key_index(int slot, int channel) const {
  const size_t lane = slot & (kernels_.strip_rows - 1);
  return (slot - lane) * state_.key_size + channel * kernels_.strip_rows + lane;
}

size_t KvCache::value_index(int slot, int channel) const {
  const size_t lane = channel & (kernels_.strip_rows - 1);
  return (channel - lane) * kPageTokens + slot * kernels_.strip_rows + lane;
}

size_t KvCache::bytes_for(WeightType type, int size) const {
  if (type == WeightType::F16) return sizeof(Half) * levels_for(size);
  return levels_for(size) + sizeof(Half) * ceil_div(size, State::kBlockValues) * kPageTokens;
}

void KvCache::store(int page, int slot, int head, const float* key, const float* value,
                    Half* scratch) const {
  const int key_size = state_.key_size;
  const int value_size = state_.value_size;
  const int strip_rows = kernels_.strip_rows;
  const auto scales = [&](std::byte* first) { return reinterpret_cast<Half*>(first) + slot; };
  bool clean = true;

  std::byte* const value_strips = values(page, head);
  if (state_.value_type == WeightType::F16) {
    clean = kernels_.to_halves(value, value_size, scratch);
    for (int channel = 0; channel < value_size; channel += strip_rows) {
      std::copy_n(scratch + channel, std::min(strip_rows, value_size - channel),
                  reinterpret_cast<Half*>(value_strips) + value_index(slot, channel));
    }
  } else {
    clean = quantize_head(
        value, value_size, scales(value_strips + value_levels_), [&](int channel, int8_t level) {
          value_strips[value_index(slot, channel)] = static_cast<std::byte>(level);
        });
  }

  // Values are multiplied even where they are masked, so they must be finite. Masked scores are
  // overwritten, so the key can carry the news of a NaN to just the rows that see this slot.
  std::byte* const key_strips = keys(page, head);
  if (state_.key_type == WeightType::F16) {
    if (!kernels_.to_halves(key, key_size, scratch) || !clean) scratch[0] = kNotANumber;
    Half* lane = reinterpret_cast<Half*>(key_strips) + key_index(slot, 0);
    for (int64_t channel = 0; channel < key_size; ++channel)
      lane[channel * strip_rows] = scratch[channel];
  } else {
    clean &= quantize_head(key, key_size, scales(key_strips + key_levels_),
                           [&](int channel, int8_t level) {
                             key_strips[key_index(slot, channel)] = static_cast<std::byte>(level);
                           });
    if (!clean) *scales(key_strips + key_levels_) = kNotANumber;
  }
}

void KvCache::copy_slots(const std::byte* from, int from_slot, std::byte* to, int to_slot,
                         int count) const {
  const size_t strip_rows = kernels_.strip_rows;
  const auto level_bytes = [](WeightType type) {
    return type == WeightType::F16 ? sizeof(Half) : 1;
  };
  const auto copy_scales = [&](WeightType type, size_t start, int size) {
    if (type == WeightType::F16) return;
    copy_from_lines(from + start + sizeof(Half) * from_slot, to + start + sizeof(Half) * to_slot,
                    sizeof(Half) * count, ceil_div(size, State::kBlockValues),
                    sizeof(Half) * kPageTokens);
  };
  size_t each = level_bytes(state_.key_type);
  copy_from_lines(from + each * key_index(from_slot, 0), to + each * key_index(to_slot, 0),
                  each * count, state_.key_size, each * strip_rows);
  copy_scales(state_.key_type, key_levels_, state_.key_size);
  each = level_bytes(state_.value_type);
  for (int channel = 0; channel < state_.value_size; channel += kernels_.strip_rows) {
    std::memcpy(to + key_bytes_ + each * value_index(to_slot, channel),
                from + key_bytes_ + each * value_index(from_slot, channel),
                each * count * strip_rows);
  }
  copy_scales(state_.value_type, key_bytes_ + value_levels_, state_.value_size);
}

SpanPages KvCache::span_pages(std::span<const int> pages, int head, Visible wanted,
                              Half* scratch) const {
  SpanHeads heads{};
  for (int i = wanted.begin / kPageTokens; i < pages_for(wanted.end); ++i)
    heads[i] = keys(pages[i], head);
  SpanPages found = decode_span(heads, wanted, scratch);
  // With no span to follow, prefetching a page that is being read anyway is harmless.
  const bool next_span_follows = wanted.end == kSpanTokens && pages.size() > kSpanPages;
  const int last_page = (wanted.end - 1) / kPageTokens;
  found.next_keys = keys(pages[next_span_follows ? kSpanPages : last_page], head);
  return found;
}

SpanPages KvCache::gather_span(std::span<const int> pages, int head, const ChosenPositions& chosen,
                               int block_size, int span, std::byte* gathered, Half* scratch) const {
  const int count = std::min(kSpanTokens, chosen.size() - span * kSpanTokens);
  SpanHeads heads{};
  for (int at = 0; at < count; at += block_size) {
    const int position = chosen[span * kSpanTokens + at];
    std::byte* target = gathered + at / kPageTokens * (key_bytes_ + value_bytes_);
    copy_slots(keys(pages[position / kPageTokens], head), position % kPageTokens, target,
               at % kPageTokens, block_size);
    heads[at / kPageTokens] = target;
  }
  SpanPages found = decode_span(heads, {0, count}, scratch);
  found.next_keys = gathered;
  return found;
}

SpanPages KvCache::decode_span(const SpanHeads& heads, Visible wanted, Half* scratch) const {
  const int key_size = state_.key_size;
  const int value_size = state_.value_size;
  const int strip_rows = kernels_.strip_rows;
  const auto decode = [&](const std::byte* strips, size_t levels, size_t first, int channel,
                          int slot, bool scale_per_line, int lines) {
    const Half* scales = reinterpret_cast<const Half*>(strips + levels) +
                         channel / State::kBlockValues * kPageTokens + slot;
    kernels_.decode_strip(reinterpret_cast<const int8_t*>(strips) + first, scales, scale_per_line,
                          lines, scratch + first);
  };
  SpanPages found;
  for (int i = wanted.begin / kPageTokens; i < pages_for(wanted.end); ++i) {
    const std::byte* strips = heads[i];
    found.keys[i] = reinterpret_cast<const Half*>(strips);
    if (state_.key_type != WeightType::F16) {
      for (int slot = 0; slot < kPageTokens; slot += strip_rows) {
        for (int channel = 0; channel < key_size; channel += State::kBlockValues) {
          decode(strips, key_levels_, key_index(slot, channel), channel, slot, false,
                 std::min(State::kBlockValues, key_size - channel));
        }
      }
      found.keys[i] = std::exchange(scratch, scratch + key_levels_);
    }

    strips += key_bytes_;
    found.values[i] = reinterpret_cast<const Half*>(strips);
    if (state_.value_type != WeightType::F16) {
      for (int channel = 0; channel < value_size; channel += strip_rows) {
        decode(strips, value_levels_, value_index(0, channel), channel, 0, true, kPageTokens);
      }
      found.values[i] = std::exchange(scratch, scratch + value_levels_);
    }
  }
  return found;
}

}  // namespace suri::cpu
