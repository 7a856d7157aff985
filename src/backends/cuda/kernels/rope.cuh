#pragma once

// Normalising and rotating heads, and storing them in the cache. A warp takes a head, and each lane
// one channel of every block of 32.

#include "backends/cuda/kernels/table.cuh"

namespace suri::cuda {

SURI_SETTING(key_size)
SURI_SETTING(value_size)
SURI_SETTING(key_type)
SURI_SETTING(value_type)
SURI_SETTING(norms_values)
SURI_SETTING(grows_queries)
SURI_SETTING(has_axes)

using Head = float[kLargestHead / kWarp];

/// Calls `function(i, channel)` for the lane's channels, with those that pad the last block.
template <class Function>
SURI_DEVICE void for_channels(int size, Function function) {
#pragma unroll
  for (int i = 0; i < kLargestHead / kWarp; ++i) {
    if (kWarp * i < size) function(i, kWarp * i + lane());
  }
}

SURI_DEVICE WeightType key_type() { return static_cast<WeightType>(setting::key_type()); }
SURI_DEVICE WeightType value_type() { return static_cast<WeightType>(setting::value_type()); }
SURI_DEVICE int key_slot_bytes() { return slot_bytes(setting::key_size(), key_type()); }
SURI_DEVICE int value_slot_bytes() { return slot_bytes(setting::value_size(), value_type()); }

/// One head's pages, for one sequence.
class CachedHead {
 public:
  SURI_DEVICE CachedHead(const RopeParameters& p, int row, int head)
      : cache_(p.cache), pages_(page_table_of(p.table, row, p.cache.table)), head_(head) {}

  SURI_DEVICE static int page_bytes() {
    return kPageTokens * (key_slot_bytes() + value_slot_bytes());
  }

  SURI_DEVICE std::byte* page(unsigned position) const {
    return cache_.pages +
           (int64_t{pages_[position / kPageTokens]} * cache_.heads + head_) * page_bytes();
  }

  SURI_DEVICE std::byte* key(unsigned position) const {
    return page(position) + position % kPageTokens * key_slot_bytes();
  }

  SURI_DEVICE std::byte* value(unsigned position) const {
    return page(position) + kPageTokens * key_slot_bytes() +
           position % kPageTokens * value_slot_bytes();
  }

 private:
  const DeviceCache& cache_;
  const int* pages_;
  int head_;
};

SURI_DEVICE void load_head(const float* source, int size, Head& head) {
  for_channels(size, [&](int i, int channel) { head[i] = channel < size ? source[channel] : 0; });
}

/// Normalises a head, and returns a function that does the same to any `(x, channel)` of it.
SURI_DEVICE auto normalize_head(const DeviceNormalizer& norm, int size, Head& head) {
  const auto average = [&](auto term) {
    float sum = 0;
    for_channels(size, [&](int i, int channel) { sum += channel < size ? term(head[i]) : 0; });
    return __fdividef(reduce_lanes(sum, Sum{}), static_cast<float>(size));
  };
  const float mean = norm.centres ? average([](float x) { return x; }) : 0;
  const float factor =
      rsqrtf(average([&](float x) { return (x - mean) * (x - mean); }) + norm.epsilon);
  const auto normalized = [&norm, mean, factor](float x, int channel) {
    return (x - mean) * factor * norm.gain[channel] +
           (norm.bias != nullptr ? norm.bias[channel] : 0);
  };
  for_channels(size, [&](int i, int channel) {
    if (channel < size) head[i] = normalized(head[i], channel);
  });
  return normalized;
}

/// The angle less its whole turns, since the fast sine is accurate only near zero. Two floats hold
/// enough of 2 pi for any position.
SURI_DEVICE float reduce_angle(float angle) {
  const float turns = rintf(angle * 0.15915494F);
  return fmaf(turns, 1.7484555e-7F, fmaf(turns, -6.2831855F, angle));
}

/// How the heads of one row turn. Making it reads only constants and the step's table.
class Turning {
 public:
  SURI_DEVICE Turning(const RopeParameters& p, int row, bool is_wanted = true) : p_(p) {
    if (!is_wanted) return;
    const Entry& entry = entries_of(p.table)[row];
    const int position = entry.position;
    const int3 place = {entry.coordinates[0], entry.coordinates[1], entry.coordinates[2]};
    const auto steps_along = [&](float axis) {
      const int coordinate = axis == 0 ? place.x : axis == 1 ? place.y : place.z;
      return static_cast<float>(max(0, (setting::has_axes() ? coordinate : position) - p.lag));
    };
    const float* by_pair = entry.is_long != 0 ? p.long_frequencies : p.frequencies;
    Head frequencies = {};
    Head axes = {};
    for_turned([&](int i, int channel) {
      const int pair = p.adjacent ? channel / 2 : min(channel, partner_of(channel));
      frequencies[i] = by_pair[pair];
      if (setting::has_axes()) axes[i] = p.axes[pair];
    });
    for_channels(setting::key_size(), [&](int i, int channel) {
      const float angle = reduce_angle(steps_along(axes[i]) * frequencies[i]);
      cosines_[i] = __cosf(angle);
      sines_[i] = is_first(channel) ? -__sinf(angle) : __sinf(angle);
    });
  }

  /// Loads a head, normalises it and turns it.
  SURI_DEVICE void place(const DeviceNormalizer& norm, const float* source, Head& head) const {
    // Rather than pass channels between lanes, each also loads and normalises their partners.
    Head partners = {};
    load_head(source, setting::key_size(), head);
    for_turned([&](int i, int channel) { partners[i] = source[partner_of(channel)]; });
    if (norm.gain != nullptr) {
      const auto normalized = normalize_head(norm, setting::key_size(), head);
      for_turned(
          [&](int i, int channel) { partners[i] = normalized(partners[i], partner_of(channel)); });
    }
    for_turned([&](int i, int) {
      head[i] = p_.scale * fmaf(head[i], cosines_[i], partners[i] * sines_[i]);
    });
  }

 private:
  template <class Function>
  SURI_DEVICE void for_turned(Function function) const {
    for_channels(setting::key_size(), [&](int i, int channel) {
      if (channel < 2 * p_.pairs) function(i, channel);
    });
  }

  SURI_DEVICE bool is_first(int channel) const {
    return p_.adjacent ? channel % 2 == 0 : channel < p_.pairs;
  }

  SURI_DEVICE int partner_of(int channel) const {
    return channel + (is_first(channel) ? 1 : -1) * (p_.adjacent ? 1 : p_.pairs);
  }

  const RopeParameters& p_;
  Head cosines_ = {};
  Head sines_ = {};
};

SURI_DEVICE void store_half(std::byte* target, float x) {
  at<uint16_t>(target) = static_cast<uint16_t>(to_halves(x, 0));
}

SURI_DEVICE float round_to_brain_float(float x) {
  const uint32_t bits = __float_as_uint(x);
  return clamp_to_half(__uint_as_float((bits + 0x7FFF + (bits >> 16 & 1)) & 0xFFFF0000));
}

/// NaNs become zeros, unless `all_nan` makes every channel one.
SURI_DEVICE void store_slot(std::byte* slot, int size, WeightType type, const Head& head,
                            bool all_nan) {
  const int padded = padded_head(size);
  for_channels(size, [&](int i, int channel) {
    float x = isnan(head[i]) ? 0 : clamp_to_half(head[i]);
    if (is_halves(type)) {
      if (type == WeightType::BF16) x = round_to_brain_float(x);
      if (channel < padded) store_half(slot + 2 * channel, all_nan ? NAN : x);
      return;
    }
    const float largest = reduce_lanes(fabsf(x), Largest{});
    float step = largest / 127;
    if (type == WeightType::Q8_0) {
      if (channel < padded) at<int8_t>(slot + channel) = step > 0 ? __float2int_rn(x / step) : 0;
    } else {
      step = (__any_sync(kAllLanes, x == -largest) ? largest : -largest) / 8;
      const int low = step != 0 ? min(__float2int_rn(x / step), 7) + 8 : 8;
      const int high = __shfl_xor_sync(kAllLanes, low, 4);
      if (channel < padded && channel % 8 < 4) {
        at<uint8_t>(slot + channel / 8 * 4 + channel % 4) = low | high << 4;
      }
    }
    if (lane() == 0) store_half(slot + level_bytes(size, type) + 2 * i, all_nan ? NAN : step);
  });
}

/// A masked slot is multiplied by zero, so values must be finite. A NaN in a key or a value is
/// stored as a key of NaNs instead, which reaches just the rows that see it.
SURI_DEVICE void store_key_and_value(const RopeParameters& p, const Turning& turning, int row,
                                     int head) {
  const int position = entries_of(p.table)[row].position;
  const int index = row * p.cache.heads + head;
  Head key = {};
  Head value = {};
  const int key_size = setting::key_size();
  const int value_size = setting::value_size();
  load_head(row_of(p.values, index, value_size), value_size, value);
  turning.place(p.key_norm, row_of(p.keys, index, key_size), key);
  if (setting::norms_values()) normalize_head(p.value_norm, value_size, value);
  bool has_nan = false;
  for_channels(key_size, [&](int i, int) { has_nan |= isnan(key[i]); });
  for_channels(value_size, [&](int i, int) { has_nan |= isnan(value[i]); });
  const CachedHead cached(p, row, head);
  store_slot(cached.key(position), key_size, key_type(), key, __any_sync(kAllLanes, has_nan));
  store_slot(cached.value(position), value_size, value_type(), value, false);
}

SURI_DEVICE void load_placed_query(const RopeParameters& p, const Turning& turning, int row,
                                   int head, Head& query) {
  turning.place(p.query_norm, row_of(p.queries, row * p.query_heads + head, setting::key_size()),
                query);
  if (!setting::grows_queries()) return;
  const int periods = entries_of(p.table)[row].position / p.growth_period;
  const float growth = fmaf(p.growth, logf(static_cast<float>(1 + periods)), 1);
  for_channels(setting::key_size(), [&](int i, int) { query[i] *= growth; });
}

/// The grid's x is the row. Its y and the warps share out the KV heads and then the query heads.
SURI_KERNEL(kRopeWarps* kWarp) rope_store(const __grid_constant__ RopeParameters p) {
  const int row = blockIdx.x;
  if (row >= count_of({p.table, RowSet::tokens})) return await_previous_kernel();
  const Turning turning(p, row);
  await_previous_kernel();
#pragma unroll 1
  for (int index = blockIdx.y * kRopeWarps + warp(); index < p.cache.heads + p.query_heads;
       index += gridDim.y * kRopeWarps) {
    const int head = index - p.cache.heads;
    if (head < 0) {
      store_key_and_value(p, turning, row, index);
      continue;
    }
    Head query = {};
    load_placed_query(p, turning, row, head, query);
    float* out = row_of(p.out, row * p.query_heads + head, setting::key_size());
    for_channels(setting::key_size(), [&](int i, int channel) {
      if (channel < setting::key_size()) out[channel] = query[i];
    });
  }
}

}  // namespace suri::cuda
