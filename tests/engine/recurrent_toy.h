#pragma once

// The CPU, with a recurrent state that cannot be rewound: a hash of every token so far.

#include <algorithm>
#include <cstring>

#include "backends/cpu/cpu.h"

namespace suri::testing {

class RecurrentToy final : public Backend {
 public:
  static constexpr StateGroup kGroup{StateGroup::Kind::recurrent};
  /// This token's logit is replaced by one that shows the state.
  static constexpr Token kWitness = 5;

  /// The witness's logit after `tokens`, worked out from nothing.
  static float witness_after(std::span<const Token> tokens) {
    uint64_t state = 0;
    for (const Token token : tokens) state = next(state, token);
    return logit_of(state);
  }

  std::string name() const override { return "toy"; }
  uint64_t free_bytes() const override { return cpu_->free_bytes(); }
  bool supports(const Program& program, const Operation& operation) const override {
    return cpu_->supports(program, operation);
  }
  MemoryNeed measure(const Program& program, const Cut& cut,
                     const Capacity& capacity) const override {
    MemoryNeed need = cpu_->measure(program, cut, capacity);
    need.page.back() = sizeof(uint64_t);
    return need;
  }
  /// `kGroup` must be the program's last group.
  std::unique_ptr<Segment> compile(const Program& program, const Cut& cut, const Capacity& capacity,
                                   const Progress& progress) override {
    return std::make_unique<Hasher>(program, capacity,
                                    cpu_->compile(program, cut, capacity, progress));
  }

 private:
  static uint64_t next(uint64_t state, Token token) {
    return (state ^ state >> 29 ^ (token + 1)) * 0x9E3779B97F4A7C15;
  }
  static float logit_of(uint64_t state) { return -static_cast<float>(state >> 40) / (1 << 24); }

  class Hasher final : public Segment {
   public:
    Hasher(const Program& program, const Capacity& capacity, std::unique_ptr<Segment> cpu)
        : logits_(program.logits.value()),
          width_(program.values[logits_].width),
          group_(static_cast<GroupId>(program.groups.size()) - 1),
          snapshots_(capacity.pages.back()),
          cpu_(std::move(cpu)) {}

    void write(ValueId value, std::span<const float> rows) override { cpu_->write(value, rows); }

    void run(const Batch& batch, std::span<double> seconds) override {
      cpu_->run(batch, seconds);
      std::vector<uint64_t> states;  // by row
      for (const SequenceRows& sequence : batch.sequences) {
        const std::span<const int> table = sequence.pages[group_];
        uint64_t state = table[0] == kNoPage ? 0 : snapshots_.at(table[0]);
        for (int row = 0; row < sequence.rows; ++row) {
          state = states.emplace_back(next(state, batch.tokens[sequence.first_row + row]));
          if (table[row + 1] != kNoPage) snapshots_.at(table[row + 1]) = state;
        }
      }
      witnesses_.clear();
      for (const int kept : batch.scored) witnesses_.push_back(logit_of(states[batch.kept[kept]]));
    }

    void read(ValueId value, int first_row, std::span<float> rows) override {
      cpu_->read(value, first_row, rows);
      for (size_t at = kWitness; value == logits_ && at < rows.size(); at += width_) {
        rows[at] = witnesses_.at(first_row++);
      }
    }

    void copy_page(GroupId group, int from, int to) override {
      if (group != group_) return cpu_->copy_page(group, from, to);
      snapshots_.at(to) = snapshots_.at(from);
    }
    void export_page(GroupId group, int page, std::span<std::byte> bytes) override {
      if (group != group_) return cpu_->export_page(group, page, bytes);
      std::memcpy(bytes.data(), &snapshots_.at(page), sizeof(uint64_t));
    }
    void import_page(GroupId group, int page, std::span<const std::byte> bytes) override {
      if (group != group_) return cpu_->import_page(group, page, bytes);
      std::memcpy(&snapshots_.at(page), bytes.data(), sizeof(uint64_t));
    }

   private:
    ValueId logits_;
    int width_;
    GroupId group_;
    std::vector<uint64_t> snapshots_;
    std::unique_ptr<Segment> cpu_;
    std::vector<float> witnesses_;  // by scored row
  };

  std::unique_ptr<Backend> cpu_ = make_cpu_backend({});
};

}  // namespace suri::testing
