#pragma once

#include <deque>
#include <functional>
#include <utility>

#include "backends/cpu/cpu.h"
#include "runtime/deployment.h"
#include "support/random_program.h"
#include "support/shortlisting_cpu.h"

namespace suri::testing {

/// The CPU, with a chosen amount of memory and a chance to go wrong.
class FakeDevice : public Backend {
 public:
  /// Changes a value as it is read, given the batch that made it.
  using Garble = std::function<void(const Program&, const Batch&, ValueId, std::span<float>)>;

  FakeDevice(std::string name, bool shared) : shared(shared), name_(std::move(name)) {}

  uint64_t free = UINT64_MAX / 2;
  bool shared;
  std::function<bool(const Operation&)> lacks = [](const Operation&) { return false; };
  /// Changes, or refuses, each program as it is compiled.
  std::function<void(Program&)> spoil = [](Program&) {};
  Garble garble = [](auto&&...) {};
  /// Changes a row's best logits as they are offered. Without this, none are.
  std::function<void(std::vector<TokenLogit>&)> garble_best;
  /// The cut that was compiled last.
  Cut last_cut;
  bool is_lost = false;
  /// The weights of all that has been compiled.
  uint64_t compiled_bytes = 0;
  mutable int measurements = 0;
  /// As if it worked in the background: it is busy from a run until the next read, which is a wait.
  bool is_busy = false;
  int waits = 0;
  std::function<void()> on_run = [] {};

  std::string name() const override { return name_; }
  uint64_t free_bytes() const override { return free; }
  bool uses_system_memory() const override { return shared; }
  bool is_gpu() const override { return !name_.starts_with("cpu"); }
  bool supports(const Program& /*program*/, const Operation& operation) const override {
    return !lacks(operation);
  }
  MemoryNeed measure(const Program& program, const Cut& cut,
                     const Capacity& capacity) const override {
    if (is_lost) fail("the device is lost");
    ++measurements;
    Capacity resident = capacity;
    resident.resident_share = 1;
    MemoryNeed need = cpu_->measure(program, cut, resident);
    if (name_ == "cpu") {
      need.streamed =
          static_cast<uint64_t>(static_cast<double>(need.weights) * (1 - capacity.resident_share));
      need.weights -= need.streamed;
    }
    return need;
  }
  std::unique_ptr<Segment> compile(const Program& program, const Cut& cut, const Capacity& capacity,
                                   const Progress& progress) override {
    Program& copy = programs_.emplace_back(program);
    last_cut = cut;
    spoil(copy);
    compiled_bytes += cpu_->measure(copy, cut, capacity).weights;
    return std::make_unique<Garbled>(cpu_->compile(copy, cut, capacity, progress), copy, *this);
  }

 private:
  class Garbled : public Segment {
   public:
    Garbled(std::unique_ptr<Segment> inner, const Program& program, FakeDevice& device)
        : inner_(std::move(inner)), program_(program), device_(device) {}
    void write(ValueId value, std::span<const float> rows) override { inner_->write(value, rows); }
    void run(const Batch& batch, std::span<double> seconds) override {
      batch_ = &batch;
      device_.is_busy = true;
      device_.on_run();
      inner_->run(batch, seconds);
    }
    void read(ValueId value, int first_row, std::span<float> rows) override {
      if (std::exchange(device_.is_busy, false)) ++device_.waits;
      inner_->read(value, first_row, rows);
      device_.garble(program_, *batch_, value, rows);
    }
    std::span<const TokenLogit> best_logits(int row) override {
      if (!device_.garble_best) return {};
      Floats logits(program_.values[program_.logits.value()].width);
      inner_->read(program_.logits.value(), row, logits);
      best_ = best_of(logits, kBestLogits);
      device_.garble_best(best_);
      return best_;
    }
    bool hold_pages(GroupId group, int pages) override { return inner_->hold_pages(group, pages); }
    void copy_page(GroupId group, int from, int to) override { inner_->copy_page(group, from, to); }
    void export_page(GroupId group, int page, std::span<std::byte> bytes) override {
      inner_->export_page(group, page, bytes);
    }
    void import_page(GroupId group, int page, std::span<const std::byte> bytes) override {
      inner_->import_page(group, page, bytes);
    }

   private:
    std::unique_ptr<Segment> inner_;
    const Program& program_;
    FakeDevice& device_;
    std::vector<TokenLogit> best_;
    const Batch* batch_ = nullptr;
  };

  std::string name_;
  std::unique_ptr<Backend> cpu_ = make_cpu_backend({});
  std::deque<Program> programs_;
};

struct LargeShape {
  int layers = 32;
  int experts = 0;
  bool tied = false;
  bool causal = true;
};

/// Llama 3 8B's shapes in Q4_K, or with experts Qwen3 30B's. It has no data, so it can only be
/// planned and probed.
inline Program large_model(const LargeShape& shape) {
  RandomProgram p;
  const int width = shape.experts > 0 ? 2048 : 4096;
  int layer = -1;
  const auto weight = [&](int rows, int columns, int count = 1) {
    p.program.weights.push_back({WeightType::Q4_K, count, rows, columns});
    return static_cast<WeightId>(p.program.weights.size()) - 1;
  };
  const auto like = [&](ValueId in, int channels) {
    return p.value(channels, p.program.values[in].rows);
  };
  const auto apply = [&](const char* name, ValueId in, WeightId matrix,
                         std::optional<ValueId> residual = {}) {
    const ValueId out = like(in, p.program.weights[matrix].rows);
    p.add(Linear{.in = in, .parts = {{{matrix}, out}}, .residual = residual}, name, layer);
    return out;
  };
  const auto norm = [&](ValueId in) {
    const ValueId out = like(in, width);
    p.add(Norm{in, {.gain = Floats(width)}, {}, out}, "norm", layer);
    return out;
  };
  const auto gather = [&](ValueId in, RowSet rows) {
    const ValueId out = p.value(width, rows);
    p.add(Gather{in, out}, "gather");
    return out;
  };
  const WeightId table = weight(128256, width);
  const RotationId turns = p.rotation(Rotation::Pairing::adjacent, 64);
  ValueId x = p.value(width);
  p.add(Embed{.tokens = table, .out = x}, "token_embd");
  for (layer = 0; layer < shape.layers; ++layer) {
    const StateId state = shape.causal || layer == 0 ? p.state({8, 128}) : 0;
    ValueId in = norm(x);
    const RopeStore store{.queries = apply("q", in, weight(width, width)),
                          .keys = apply("k", in, weight(1024, width)),
                          .values = apply("v", in, weight(1024, width)),
                          .rotation = turns,
                          .state = state,
                          .out = p.value(width)};
    const Attention attention{store.out, state, 0.1F, 0, shape.causal, 0, p.value(width)};
    p.add(store, "rope_store", layer);
    p.add(attention, "attention", layer);
    x = apply("attn_output", attention.out, weight(width, width), x);
    in = norm(x);
    if (const int count = shape.experts; count > 0) {
      const Route route{apply("router", in, weight(count, width)), true, p.value(8), p.value(8)};
      const Experts experts{in,
                            route.experts,
                            route.shares,
                            weight(768, width, count),
                            weight(768, width, count),
                            weight(width, 768, count),
                            Activation::silu,
                            1,
                            x,
                            p.value(width)};
      p.add(route, "route", layer);
      p.add(experts, "experts", layer);
      x = experts.out;
    } else {
      const GatedLinear gated{
          in, {weight(14336, width)}, {weight(14336, width)}, Activation::silu, p.value(14336)};
      p.add(gated, "ffn_gate_up", layer);
      x = apply("ffn_down", gated.out, weight(width, 14336), x);
    }
  }
  layer = -1;
  p.program.hidden = norm(gather(x, RowSet::kept));
  if (shape.causal) {
    p.program.logits = apply("output", gather(*p.program.hidden, RowSet::scored),
                             shape.tied ? table : weight(128256, width));
  }
  return std::move(p.program);
}

/// As if another rank had it.
struct FakeRemoteDevice : FakeDevice {
  using FakeDevice::FakeDevice;
  bool is_remote() const override { return true; }
};

}  // namespace suri::testing
