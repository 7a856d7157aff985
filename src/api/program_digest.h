#pragma once

#include <algorithm>
#include <ranges>
#include <string_view>
#include <type_traits>

#include "base/os/hash.h"
#include "base/watched_file.h"
#include "engine/spans.h"
#include "program/fields.h"
#include "runtime/placement.h"

namespace suri {

/// A hash of the sources, compiler and flags of this build, from cmake/build_digest.cmake.
std::string_view build_digest();

/// Hashes programs themselves, where every setting has taken effect, and not a list of settings
/// that a new one could be missing from. Structs are taken apart whole, for the same reason.
class ProgramDigest {
 public:
  /// A weight that is in a file counts by its place there, and perhaps by the file's version, which
  /// differs between copies.
  enum class Files { by_version, by_place_alone };

  explicit ProgramDigest(Files files) : files_(files) {}

  template <class... Parts>
  void add(const Parts&... parts) {
    (add_one(parts), ...);
  }

  Sha256 digest() const {
    Sha256 digest;
    std::ranges::copy(hash_.digest(), digest.begin());
    return digest;
  }

 private:
  void add_bytes(const void* bytes, size_t size) {
    hash_.add({static_cast<const char*>(bytes), size});
  }

  template <class Part>
  void add_one(const Part& part) {
    if constexpr (std::is_arithmetic_v<Part> || std::is_enum_v<Part>) {
      add_bytes(&part, sizeof(part));
    } else if constexpr (requires { part.has_value(); }) {
      add(part.has_value());
      if (part) add(*part);
    } else if constexpr (std::is_arithmetic_v<std::ranges::range_value_t<Part>>) {
      add(part.size());
      add_bytes(part.data(), part.size() * sizeof(part[0]));
    } else {
      add(part.size());
      for (const auto& item : part) add(item);
    }
  }

  void add_one(const Program& program) {
    add(program.instructions, program.values, program.weights, program.states, program.rotations,
        program.groups, program.fed, program.pictures, program.strengths);
  }

  void add_one(const Instruction& instruction) {
    add(instruction.operation.index());
    // The size tells which of an operation's optional settings are there.
    visit_fields(
        instruction.operation, [&](Role role, int index) { add(role, index); },
        [&](const auto& setting) { add(sizeof(setting), setting); });
  }

  void add_one(const Weight& weight) {
    const auto& [type, count, rows, columns, data, mapping, scales, picked, stored_rows] = weight;
    add(type, count, rows, columns, scales, picked, stored_rows);
    if (const WatchedFile* file = mapping ? mapping->file() : nullptr) {
      if (files_ == Files::by_version) add(file->version());
      return add(data - mapping->data());
    }
    for (int matrix = 0; matrix < count; ++matrix) {
      for (int row = 0; row < rows; ++row) add_bytes(weight.row(matrix, row), weight.row_bytes());
    }
  }

  void add_one(const Value& value) {
    const auto& [width, rows] = value;
    add(width, rows);
  }

  void add_one(const State& state) {
    const auto& [heads, key_size, value_size, group, key_type, value_type, block_size] = state;
    add(heads, key_size, value_size, group, key_type, value_type, block_size);
  }

  void add_one(const StateGroup& group) {
    const auto& [kind, window] = group;
    add(kind, window);
  }

  void add_one(const Rotation& rotation) {
    const auto& [pairing, frequencies, scale, long_ones, short_context, axes, lag] = rotation;
    add(pairing, frequencies, scale, long_ones, short_context, axes, lag);
  }

  void add_one(const Normalizer& normalizer) {
    const auto& [kind, epsilon, gain, bias] = normalizer;
    add(kind, epsilon, gain, bias);
  }

  void add_one(const Ngrams& ngrams) {
    const auto& [heads, multipliers, separator] = ngrams;
    add(heads.size(), multipliers, separator);
    for (const auto& [length, first_row, rows] : heads) add(length, first_row, rows);
  }

  void add_one(const PlacedCut& placed) {
    add(placed.backend->identity(), placed.cut.begin, placed.cut.end);
  }

  Files files_;
  os::Hash hash_{os::Hash::Kind::sha256};
};

}  // namespace suri
