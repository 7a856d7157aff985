#pragma once

// The reference's mathematics for one row, with sums in double precision.

#include <span>
#include <vector>

#include "program/batch.h"

namespace suri::reference {

double dot(std::span<const float> a, std::span<const float> b);
double activate(Activation activation, double x);
/// activation(gate) * partner
double gate(Activation activation, double gate, double partner);
void softmax(std::vector<double>& scores);
/// `x` is the channels from `first` on, of those that the gain has.
void normalize(const Normalizer& norm, std::span<float> x, size_t first = 0);
void rotate(const Rotation& rotation, const Batch& batch, int row, std::span<float> head);
/// Leaves in a head what a cache of `type` would give back.
void round_for_cache(WeightType type, std::span<float> head);

void route(const Route& op, std::span<const float> scores, std::span<float> experts,
           std::span<float> shares);
/// `keys` has those of the whole blocks, one after another.
void choose_blocks(std::span<const float> queries, std::span<const float> keys, size_t key_size,
                   std::span<float> out);
/// These two take in one row, and move `snapshot` on.
void convolve(const Convolution& op, std::span<const float> in, std::span<float> snapshot,
              std::span<float> out);
void scan(const Scan& op, const State& state, std::span<const float> in,
          std::span<const float> steps, std::span<const float> strengths, std::span<float> snapshot,
          std::span<float> out);

}  // namespace suri::reference
