#include "backends/cpu/block_chooser.h"

#include <algorithm>
#include <array>
#include <bit>

namespace suri::cpu {
namespace {

/// Where the first channel of a block's key lies.
float* block_key(const BlockChooser::Operands& operands, const SequenceRows& sequence, int block) {
  const State& state = operands.state;
  const int page = sequence.pages[state.group][block / blocks_in_page(state)];
  const ptrdiff_t slot = block % blocks_in_page(state);
  return reinterpret_cast<float*>(operands.pages.page(page)) +
         (slot - slot % kLineBlocks) * state.key_size + slot % kLineBlocks;
}

int whole_blocks(const BlockChooser::Operands& operands, int row) {
  return (operands.batch.positions[row] + 1) / operands.state.block_size;
}

void store_block_keys(const BlockChooser::Operands& operands) {
  const Batch& batch = operands.batch;
  for (int row = 0; row < batch.rows(RowSet::tokens); ++row) {
    if ((batch.positions[row] + 1) % operands.state.block_size != 0) continue;
    float* key = block_key(operands, batch.sequences[batch.sequence_of[row]],
                           whole_blocks(operands, row) - 1);
    for (ptrdiff_t i = 0; i < operands.state.key_size; ++i)
      key[i * kLineBlocks] = operands.keys[row][i];
  }
}

/// Lists the `wanted` best. No score is negative, so their bits have their order, and the least
/// that is taken can be found a byte at a time.
void list_best_blocks(std::span<const float> scores, int wanted, float* out) {
  uint32_t least = 0;
  for (int shift = 24; shift >= 0; shift -= 8) {
    std::array<int, 256> counts{};
    for (const float score : scores) {
      const uint32_t digit = (std::bit_cast<uint32_t>(score) ^ least) >> shift;
      if (digit < counts.size()) ++counts[digit];
    }
    uint32_t digit = counts.size() - 1;
    for (; counts[digit] < wanted; --digit) wanted -= counts[digit];
    least |= digit << shift;
  }
  // What is still wanted is the number of ties to take.
  for (size_t block = 0; block < scores.size(); ++block) {
    const auto bits = std::bit_cast<uint32_t>(scores[block]);
    if (bits > least || (bits == least && wanted-- > 0)) *out++ = static_cast<float>(block);
  }
}

}  // namespace

uint64_t BlockChooser::expect(const State& state) {
  most_blocks_ = std::max(most_blocks_, pages_for(positions_) * blocks_in_page(state));
  pages_.reserve(rows_);
  return sizeof(float) * round_up(blocks_in_page(state), kLineBlocks) * state.key_size;
}

void BlockChooser::carve(Carver& carver) { scores_ = carver.take_rows(rows_, most_blocks_); }

void BlockChooser::run(const Operands& operands) {
  store_block_keys(operands);
  const int rows = operands.batch.rows(RowSet::tokens);
  for (int first = 0; first < rows; first += rows_) {
    const int count = std::min(rows_, rows - first);
    score(operands, first, first + count);
    const int64_t grain = grain_for(operands.chosen + pages_.total() * kPageTokens);
    context_.threads.for_ranges(count, grain, [&](int64_t begin, int64_t end, int) {
      for (auto i = static_cast<int>(begin); i < end; ++i) {
        const int blocks = whole_blocks(operands, first + i);
        float* out = operands.out[first + i];
        if (blocks > operands.chosen) {
          list_best_blocks({scores_[i], static_cast<size_t>(blocks)}, operands.chosen, out);
        } else {
          for (int block = 0; block < operands.chosen; ++block)
            out[block] = static_cast<float>(block);
        }
      }
    });
  }
}

void BlockChooser::score(const Operands& operands, int first_row, int end_row) {
  const Batch& batch = operands.batch;
  const int key_size = operands.state.key_size;
  const int in_page = blocks_in_page(operands.state);
  const int in_line = std::min(in_page, kLineBlocks);
  const int first_sequence = batch.sequence_of[first_row];
  const auto sequences =
      std::span(batch.sequences)
          .subspan(first_sequence, batch.sequence_of[end_row - 1] + 1 - first_sequence);
  const auto end_of = [&](const SequenceRows& sequence) {
    return std::min(end_row, sequence.first_row + sequence.rows);
  };
  pages_.clear();
  for (const SequenceRows& sequence : sequences) {
    const int blocks = whole_blocks(operands, end_of(sequence) - 1);
    pages_.add(blocks > operands.chosen ? ceil_div(blocks, in_page) : 0);
  }
  const int64_t grain = grain_for(int64_t{in_page} * key_size);
  pages_.share_out(context_.threads, grain, [&](size_t run, int begin, int end, int) {
    const SequenceRows& sequence = sequences[run];
    for (int block = begin * in_page; block < end * in_page; block += in_line) {
      const float* line = block_key(operands, sequence, block);
      for (int row = std::max(first_row, sequence.first_row); row < end_of(sequence); ++row) {
        std::array<float, kLineBlocks> scores;
        context_.kernels.score_blocks(line, key_size, operands.queries[row], operands.heads,
                                      scores.data());
        std::copy_n(scores.begin(), in_line, scores_[row - first_row] + block);
      }
    }
  });
}

}  // namespace suri::cpu
