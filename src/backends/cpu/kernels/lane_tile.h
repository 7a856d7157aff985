#pragma once

// A tile in which each row of a strip has its own lane, and each token its own registers.

#include "backends/cpu/kernels/panel.h"

namespace suri::cpu::SURI_ISA {

/// Where a tile gets a block's weights: from a panel that has been unpacked...
template <Shape S>
class FromPanel {
 public:
  SURI_INLINE FromPanel(const Pass<S>& pass, int block) : block_(pass.unpacked[block]) {}

  SURI_INLINE const Factors<S>& factors() const { return block_.factors; }
  SURI_INLINE Bytes operands(int chunk, int step, int part) const {
    return block_.operands[chunk][step][part];
  }
  SURI_INLINE static void prefetch_share(Pass<S>& pass, int tokens) { pass.prefetch_share(tokens); }

 private:
  const UnpackedBlock<S>& block_;
};

/// ...or from the strip, which hides the unpacking among the multiplications. With `Keep`, the
/// panel is left unpacked for later tiles.
template <class F, bool Keep>
class FromStrip {
  static constexpr Shape kShape = F::kShape;

 public:
  SURI_INLINE FromStrip(const Pass<kShape>& pass, int block)
      : reader_(F::packed(pass, block)), kept_(pass.unpacked[block]) {
    F::expand(F::packed(pass, block), Keep ? kept_.factors : own_);
  }

  SURI_INLINE const Factors<kShape>& factors() const { return Keep ? kept_.factors : own_; }
  SURI_INLINE Bytes operands(int chunk, int step, int part) const {
    const Bytes operands = F::operand(reader_.codes(chunk, step, part));
    if constexpr (Keep) kept_.operands[chunk][step][part] = operands;
    return operands;
  }
  /// This is often the only tile, and then a count that the compiler knows saves a loop.
  SURI_INLINE static void prefetch_share(Pass<kShape>& pass, int tokens) {
    prefetch(pass.ahead, 0, F::kChunkBytes);
    pass.ahead += tokens * pass.ahead_step;
  }

 private:
  Factors<kShape> own_;
  typename F::Packed::Reader reader_;
  UnpackedBlock<kShape>& kept_;
};

template <Shape S, int Tokens, class Source>
class LaneTile {
 public:
  /// Adds the panel's products to the sums of the next `Tokens` tokens.
  [[gnu::noinline]] static void multiply(Pass<S>& shared) {
    Pass<S> pass = shared;  // a copy cannot alias the stores
    // Short blocks add to the sums often, so those stay in registers if there are enough.
    constexpr bool kHoldsSums = kChunks == 1 && 2 * kVectors + kParts + 4 <= kRegisters;
    std::array<Floats, kVectors> held;
    Floats* const stored = reinterpret_cast<Floats*>(pass.sums);
    Floats* const sums = kHoldsSums ? held.data() : stored;
    if constexpr (kHoldsSums) copy(stored, sums);

    const int blocks = S.panel_blocks() == 1 ? 1 : pass.blocks;
    for (int block = 0; block < blocks; ++block) {
      const Source source(pass, block);
      Totals totals{};
#pragma GCC unroll 1
      for (int chunk = 0; chunk < kChunks; ++chunk) {
        Source::prefetch_share(pass, Tokens);
        multiply_chunk(pass, source, block, chunk, totals, sums);
      }
      if constexpr (!S.has_group_d) add_totals(pass, source.factors(), block, 0, totals, sums);
    }
    if constexpr (kHoldsSums) copy(sums, stored);
    shared.move_past(pass, Tokens);
  }

 private:
  using Run = ByteProduct::Run;
  static constexpr int kChunks = S.chunks();
  static constexpr int kVectors = Tokens * kParts;
  using Totals = std::array<Ints, kVectors>;

  SURI_INLINE static void copy(const Floats* from, Floats* to) {
    SURI_UNROLL
    for (int i = 0; i < kVectors; ++i) to[i] = from[i];
  }

  SURI_INLINE static void multiply_chunk(const Pass<S>& pass, const Source& source, int block,
                                         int chunk, Totals& totals, Floats* sums) {
    const Factors<S>& factors = source.factors();
    const int64_t panel_chunk = block * kChunks + chunk;
    std::array<Run, kVectors> runs;
    SURI_UNROLL
    for (int step = 0; step < kChunkSteps; ++step) {
      std::array<Bytes, kParts> weights;
      SURI_UNROLL
      for (int part = 0; part < kParts; ++part) {
        weights[part] = source.operands(chunk, step, part);
        pin(weights[part]);
      }
      const int group = chunk * (kChunkColumns / S.group) + step * kQuad / S.group;
      SURI_UNROLL
      for (int i = 0; i < kVectors; ++i) {
        const PanelInput<S>& input = pass.inputs[i / kParts];
        const int part = i % kParts;
        if (step % S.run_steps == 0) {
          runs[i] = Run{};
          if constexpr (S.has_starts) {
            runs[i] = splat_word<Run>(
                &input.starts[panel_chunk * (kChunkSteps / S.run_steps) + step / S.run_steps]);
          }
        }
        runs[i] = ByteProduct::add<S.passes_sign>(runs[i], weights[part],
                                                  &input.levels[panel_chunk * kChunkColumns], step);
        pin(runs[i]);
        if ((step + 1) % S.run_steps == 0) {
          totals[i] = ByteProduct::close(totals[i], runs[i],
                                         S.has_scales ? factors.scales[group][part] : Run{} + 1);
          if constexpr (S.run_steps == 1) pin(totals[i]);
        }
      }
      if (S.has_group_d && (step + 1) * kQuad % S.group == 0) {
        add_totals(pass, factors, block, group, totals, sums);
        totals = {};
      }
    }
  }

  SURI_INLINE static void add_totals(const Pass<S>& pass, const Factors<S>& factors, int block,
                                     int group, const Totals& totals, Floats* sums) {
    SURI_UNROLL
    for (int token = 0; token < Tokens; ++token) {
      // A store between the parts would make the compiler read the token's input again.
      std::array<Floats, kParts> added;
      SURI_UNROLL
      for (int part = 0, i = token * kParts; part < kParts; ++part, ++i) {
        added[part] = factors.add(sums[i], totals[i], pass.inputs[token], block, group, part);
      }
      SURI_UNROLL
      for (int part = 0; part < kParts; ++part) sums[token * kParts + part] = added[part];
    }
  }
};

/// The order of a panel's inputs, and of its tiles.
template <class F>
class LaneSchedule {
  static constexpr Shape kShape = F::kShape;
  /// A tile of several tokens has time to spare for unpacking plain bits.
  static constexpr bool kTilesUnpack = kIntegerTile > 1 && !F::kIsCompressed;

 public:
  /// Quantizes one panel of one of `tokens` tokens, among the `inputs` of all.
  SURI_INLINE static void prepare(const float* x, int columns, int token, int /*tokens*/,
                                  PanelInput<kShape>* inputs) {
    inputs[token].quantize(x, columns, F::kLift);
  }

  /// Whether `multiply` unpacks the panel as a pass of its own.
  static bool unpacks_first(int tokens) { return tokens > 1 && !kTilesUnpack; }

  SURI_INLINE static void multiply(Pass<kShape>& pass, int tokens) {
    if (tokens == 1 || (kTilesUnpack && tokens % kIntegerTile == 1)) {
      LaneTile<kShape, 1, FromStrip<F, false>>::multiply(pass);
      if (--tokens == 0) return;
    }
    if constexpr (kTilesUnpack) {
      tokens -= multiply_first<kIntegerTile>(pass, tokens);
      for (; tokens > 0; tokens -= kIntegerTile) {
        LaneTile<kShape, kIntegerTile, FromPanel<kShape>>::multiply(pass);
      }
    } else {
      F::unpack(pass);
      multiply_unpacked(pass, tokens, std::make_integer_sequence<int, kIntegerTile>());
    }
  }

 private:
  template <int... Less>
  SURI_INLINE static void multiply_unpacked(Pass<kShape>& pass, int tokens,
                                            std::integer_sequence<int, Less...> /*sizes*/) {
    static constexpr std::array kTiles = {
        LaneTile<kShape, Less + 1, FromPanel<kShape>>::multiply...};
    for (; tokens > 2 * kIntegerTile; tokens -= kIntegerTile) kTiles.back()(pass);
    // A tile of very few tokens waits for its own sums, so the last two share what is left evenly.
    const int last = tokens > kIntegerTile ? tokens / 2 : 0;
    for (const int size : {tokens - last, last}) {
      if (size > 0) kTiles[size - 1](pass);
    }
  }

  /// Takes as many tokens as leave whole tiles, and returns their number.
  template <int Tokens>
  SURI_INLINE static int multiply_first(Pass<kShape>& pass, int tokens) {
    if constexpr (Tokens > 2) {
      if ((tokens - Tokens) % kIntegerTile != 0) return multiply_first<Tokens - 1>(pass, tokens);
    }
    LaneTile<kShape, Tokens, FromStrip<F, true>>::multiply(pass);
    return Tokens;
  }
};

}  // namespace suri::cpu::SURI_ISA
