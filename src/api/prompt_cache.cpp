// The identity of a model's pages on disk. It must cover all that decides their bits. So it hashes
// the programs themselves, where every setting has taken effect, and not a list of settings that a
// new one could be missing from. Structs are taken apart whole, for the same reason.

#include "api/prompt_cache.h"

#include <algorithm>
#include <ranges>
#include <type_traits>

#include "base/log.h"
#include "base/os/hash.h"
#include "base/os/path.h"
#include "base/os/process.h"
#include "base/watched_file.h"
#include "engine/error_in.h"
#include "program/fields.h"

namespace suri {
namespace {

constexpr uint64_t kDefaultPromptCacheBytes = uint64_t{10} << 30;

class PageIdentity {
 public:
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
      return add(file->version(), data - mapping->data());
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

  os::Hash hash_{os::Hash::Kind::sha256};
};

Sha256 page_identity(const Setup& setup, const Deployment& deployment, const LoadOptions& options) {
  PageIdentity identity;
  identity.add(build_digest(), setup.network.program, deployment.parts.front().placement);
  if (deployment.uses_gpu) {
    identity.add(options.deterministic, os::environment_variable("SURI_CUDA_PATHS"),
                 os::environment_variable("SURI_GPU_WITHOUT"));
  }
  if (const Vision* vision = setup.projector.vision.get()) {
    // The host resizes pictures and merges rows, so the programs do not show all of that.
    identity.add(options.overrides, options.image_min_tokens, options.image_max_tokens);
    const auto parts = std::span(deployment.parts).last(2);
    identity.add(vision->encoder, parts[0].placement, vision->projector, parts[1].placement);
  }
  return identity.digest();
}

}  // namespace

std::optional<DiskCache::Settings> open_prompt_cache(const Setup& setup,
                                                     const Deployment& deployment,
                                                     const LoadOptions& options) {
  if (options.prompt_cache.empty() || !setup.network.predicts_tokens()) return std::nullopt;
  const uint64_t limit =
      options.prompt_cache_limit > 0 ? options.prompt_cache_limit : kDefaultPromptCacheBytes;
  std::optional<DiskCache::Settings> settings;
  const std::optional<std::string> error = error_in([&] {
    const bool is_read_only = options.prompt_cache_read_only;
    settings =
        DiskCache::Settings{PromptFolder(os::to_path(options.prompt_cache), limit, is_read_only),
                            page_identity(setup, deployment, options), is_read_only};
  });
  if (error) warn("prompts will not be kept in {}: {}", options.prompt_cache, *error);
  return settings;
}

}  // namespace suri
