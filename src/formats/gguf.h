#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "base/file_start.h"
#include "base/mapping.h"
#include "formats/metadata.h"
#include "quant/type.h"

namespace suri {

constexpr std::string_view kGgufMagic = "GGUF";
/// Of the tensors' data, in a file with no `general.alignment`.
constexpr uint64_t kGgufDefaultAlignment = 32;

struct Tensor {
  std::string name;
  WeightType type = WeightType::F32;
  /// Outermost first, as in PyTorch: a matrix is {rows, columns}. A GGUF file lists them reversed.
  std::vector<int64_t> shape;
  /// At any alignment.
  std::span<const std::byte> data;
  /// The mapping that `data` points into.
  std::shared_ptr<const Mapping> file;
};

/// A mapped GGUF model, in one file or several, whose structure has been validated.
struct Gguf {
  /// For a split model, `path` may name any of its parts. Errors name the file.
  static Gguf open(const std::filesystem::path& path);
  /// What the headers of all the parts, in order, describe. The tensors' data are made up, so it
  /// serves only to find out whether the model would load.
  static Gguf preview(std::span<const FileStart> parts);

  /// Null if there is no such tensor. Takes constant or logarithmic time.
  const Tensor* find(std::string_view name) const;
  /// Throws if a part has been overwritten. Only the tensors' data can be affected: the rest is a
  /// copy.
  void check_unchanged() const;

  /// The first part.
  std::filesystem::path path;
  /// Every part, in order.
  std::vector<std::filesystem::path> parts;
  uint64_t file_bytes = 0;
  Metadata metadata;
  /// In the order of the files.
  std::vector<Tensor> tensors;

 private:
  void index_tensors();

  std::vector<std::shared_ptr<const Mapping>> files_;
  /// Positions in `tensors`, sorted by name.
  std::vector<size_t> by_name_;
};

}  // namespace suri
