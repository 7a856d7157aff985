#pragma once

// The delta rule and Mamba-2. The columns of a state, one for each value channel, are independent.
// A block takes some columns (grid y) of one head (z) through all the rows of a sequence (x), and
// keeps them in registers meanwhile. A head of a snapshot lies column after column.
//
// A team of lanes has two jobs. It owns some columns, and each lane a share of their key channels.
// It also makes one row of each round ready, and passes that to the others through shared memory.
// A row's arithmetic is the same wherever it lies in a round or a step.

#include "backends/cuda/kernels/activation.cuh"

namespace suri::cuda {

SURI_SETTING(is_delta)
/// The key channels of a head.
SURI_SETTING(column_size)

/// A lane's share of a query, a key or a column. Beyond the key channels it has zeros.
using KeyQuads = float4[kLargestScanKey / kScanStride];

SURI_DEVICE int team() { return threadIdx.x / kScanTeamLanes; }
SURI_DEVICE int team_lane() { return threadIdx.x % kScanTeamLanes; }

/// Calls `function(i, first)` for the lane's quads of key channels.
template <class Function>
SURI_DEVICE void for_key_quads(Function function) {
#pragma unroll
  for (int i = 0; i < kLargestScanKey / kScanStride; ++i) {
    if (kScanStride * i < setting::column_size()) function(i, kScanStride * i + 4 * team_lane());
  }
}

SURI_DEVICE void load_key_quads(const float* source, KeyQuads& quads) {
  for_key_quads(
      [&](int i, int first) { quads[i] = load_quad(source, first, setting::column_size()); });
}

SURI_DEVICE float lane_dot(const KeyQuads& a, const KeyQuads& b) {
  float sum = 0;
  for_key_quads([&](int i, int) {
    sum =
        fmaf(a[i].w, b[i].w, fmaf(a[i].z, b[i].z, fmaf(a[i].y, b[i].y, fmaf(a[i].x, b[i].x, sum))));
  });
  return sum;
}

/// The whole warp calls this, and each lane gets its team's result.
SURI_DEVICE float team_dot(const KeyQuads& a, const KeyQuads& b) {
  return reduce_lanes<kScanTeamLanes>(lane_dot(a, b), Sum{});
}

/// One row of a round, in shared memory.
class ReadyRow {
 public:
  struct alignas(16) Numbers {
    float decay;
    /// What a value is multiplied by: the strength of the delta rule, or Mamba's step.
    float weight;
    /// The query times the key.
    float overlap;
    int saved_snapshot;
  };

  SURI_DEVICE explicit ReadyRow(int index)
      : start_(shared_memory + index * scan_row_bytes(setting::column_size())) {}

  SURI_DEVICE Numbers& numbers() const { return at<Numbers>(start_); }
  SURI_DEVICE float* values() const { return &at<float>(start_ + sizeof(Numbers)); }
  /// The lane's quad `i`.
  SURI_DEVICE float4& query(int i) const { return quads()[2 * i * kScanTeamLanes]; }
  SURI_DEVICE float4& key(int i) const { return quads()[(2 * i + 1) * kScanTeamLanes]; }

 private:
  SURI_DEVICE float4* quads() const {
    return reinterpret_cast<float4*>(values() + kScanColumns) + team_lane();
  }

  std::byte* start_;
};

/// What a team has loaded of its row in the next round.
class RawRow {
 public:
  SURI_DEVICE explicit RawRow(const ScanParameters& p)
      : p_(p),
        key_head_(p.take_turns ? blockIdx.z % p.key_heads : blockIdx.z / (gridDim.z / p.key_heads)),
        step_bias_(p.step_bias[blockIdx.z]),
        rate_(p.rates[blockIdx.z]) {}

  SURI_DEVICE void load(int row) {
    static_assert(kScanColumns == 4 * kScanTeamLanes);
    const int64_t offset = int64_t{row} * p_.in_width;
    load_key_quads(p_.queries + offset + key_head_ * setting::column_size(), query_);
    load_key_quads(p_.keys + offset + key_head_ * setting::column_size(), key_);
    values_ = load_quad(p_.values + offset + blockIdx.z * p_.value_size,
                        blockIdx.y * kScanColumns + 4 * team_lane(), p_.value_size);
    step_ = row_of(p_.steps, row, gridDim.z)[blockIdx.z];
    if (setting::is_delta()) strength_ = row_of(p_.strengths, row, gridDim.z)[blockIdx.z];
    saved_snapshot_ = entries_of(p_.table)[row].saved_snapshot;
  }

  SURI_DEVICE void make_ready(const ReadyRow& ready) {
    if (setting::is_delta()) {
      const float query_scale = rsqrtf(team_dot(query_, query_) + p_.epsilon) * p_.query_scale;
      const float key_scale = rsqrtf(team_dot(key_, key_) + p_.epsilon);
      for_key_quads([&](int i, int) {
        query_[i] = query_[i] * query_scale;
        key_[i] = key_[i] * key_scale;
      });
    }
    for_key_quads([&](int i, int) {
      ready.query(i) = query_[i];
      ready.key(i) = key_[i];
    });
    reinterpret_cast<float4*>(ready.values())[team_lane()] = values_;
    const float overlap = team_dot(query_, key_);
    if (team_lane() != 0) return;
    // The fast logarithm would lose a small step, and the error of a decay adds up over the rows.
    const float raw = step_ + step_bias_;
    const float step = max(raw, 0.0F) + log1pf(expf(-fabsf(raw)));
    ready.numbers() = {expf(rate_ * step), setting::is_delta() ? times_sigmoid(1, strength_) : step,
                       overlap, saved_snapshot_};
  }

 private:
  const ScanParameters& p_;
  int key_head_;
  float step_bias_;
  float rate_;
  KeyQuads query_ = {};
  KeyQuads key_ = {};
  float4 values_{};
  float step_ = 0;
  float strength_ = 0;
  int saved_snapshot_ = kNoPage;
};

/// A team's columns.
class Columns {
 public:
  SURI_DEVICE explicit Columns(const ScanParameters& p)
      : p_(p),
        first_(blockIdx.y * kScanColumns + team() * kScanTeamColumns),
        skip_(setting::is_delta() ? 0 : p.skips[blockIdx.z]) {}

  SURI_DEVICE void prefetch_block(int page) const {
    if (threadIdx.x != 0 || !setting::whole_quads()) return;
    prefetch(column_in(page, 0),
             sizeof(float) * setting::column_size() * min(kScanColumns, p_.value_size - first_));
  }

  SURI_DEVICE void load(int page) {
    for_columns([&](int c) {
      if (first_ + c < p_.value_size) load_key_quads(column_in(page, c), cells_[c]);
    });
  }

  SURI_DEVICE void advance(const ReadyRow& ready, int row) {
    const ReadyRow::Numbers numbers = ready.numbers();
    KeyQuads query = {};
    KeyQuads key = {};
    for_key_quads([&](int i, int) {
      query[i] = ready.query(i);
      key[i] = ready.key(i);
    });
    // The result comes from the old state, so that all the sums can cross the lanes at once.
    float recalled[kScanTeamColumns] = {};
    float answers[kScanTeamColumns];
    for_columns([&](int c) {
      if (setting::is_delta()) recalled[c] = lane_dot(cells_[c], key);
      answers[c] = lane_dot(cells_[c], query);
    });
#pragma unroll
    for (int distance = kScanTeamLanes / 2; distance > 0; distance /= 2) {
      for_columns([&](int c) {
        if (setting::is_delta()) recalled[c] += __shfl_xor_sync(kAllLanes, recalled[c], distance);
        answers[c] += __shfl_xor_sync(kAllLanes, answers[c], distance);
      });
    }
    float own_result = 0;
    for_columns([&](int c) {
      const float value = ready.values()[team() * kScanTeamColumns + c];
      const float update = numbers.weight * fmaf(-numbers.decay, recalled[c], value);
      const float result =
          fmaf(numbers.decay, answers[c], fmaf(numbers.overlap, update, skip_ * value));
      if (team_lane() == c) own_result = result;
      for_key_quads([&](int i, int) {
        cells_[c][i] = multiply_add(key[i], all_four(update), cells_[c][i] * numbers.decay);
      });
    });
    if (team_lane() < kScanTeamColumns && first_ + team_lane() < p_.value_size) {
      row_of(p_.out, row * gridDim.z + blockIdx.z, p_.value_size)[first_ + team_lane()] =
          own_result;
    }
    if (numbers.saved_snapshot != kNoPage) save(numbers.saved_snapshot);
  }

 private:
  template <class Function>
  SURI_DEVICE static void for_columns(Function function) {
#pragma unroll
    for (int c = 0; c < kScanTeamColumns; ++c) function(c);
  }

  SURI_DEVICE float* column_in(int page, int c) const {
    return row_of(snapshot_of(p_.snapshots, page), blockIdx.z * p_.value_size + first_ + c,
                  setting::column_size());
  }

  SURI_DEVICE void save(int page) const {
    for_columns([&](int c) {
      if (first_ + c >= p_.value_size) return;
      for_key_quads([&](int i, int first) {
        store_unsplit_quad(column_in(page, c), first, setting::column_size(), cells_[c][i]);
      });
    });
  }

  const ScanParameters& p_;
  int first_;
  float skip_;
  KeyQuads cells_[kScanTeamColumns] = {};
};

SURI_KERNEL(kScanThreads) scan(const __grid_constant__ ScanParameters p) {
  if (static_cast<int>(blockIdx.x) >= p.table->sequences) return await_previous_kernel();
  const Entry& sequence = entries_of(p.table)[blockIdx.x];
  const int begin = sequence.sequence_first_row;
  const int end = begin + sequence.sequence_rows;
  const int start = sequence.sequence_snapshot;
  Columns columns(p);
  RawRow next(p);
  if (start != kNoPage) columns.prefetch_block(start);
  await_previous_kernel();

  // A row beyond the sequence stands for the last, and is not used.
  next.load(min(begin + team(), end - 1));
  if (start != kNoPage) columns.load(start);
#pragma unroll 1
  for (int first = begin; first < end; first += kScanTeams) {
    next.make_ready(ReadyRow(team()));
    __syncthreads();
    const int round_end = min(first + kScanTeams, end);
    // The next round's rows arrive while this one's are used.
    if (round_end < end) next.load(min(round_end + team(), end - 1));
#pragma unroll 1
    for (int row = first; row < round_end; ++row) columns.advance(ReadyRow(row - first), row);
    __syncthreads();
  }
}

}  // namespace suri::cuda
