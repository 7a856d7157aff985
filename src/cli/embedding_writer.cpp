#include "cli/embedding_writer.h"

#include <bit>
#include <charconv>
#include <span>
#include <utility>

#include "base/format.h"
#include "cli/console.h"

namespace suri::cli {
namespace {

/// Version 1.0 of the format, padded to one size so that it can be replaced once `rows` is known.
std::string npy_header(size_t rows, int width) {
  static_assert(std::endian::native == std::endian::little);
  constexpr size_t kSize = 128;
  constexpr size_t kPreambleSize = 10;
  std::string header = "\x93NUMPY";
  header += {1, 0, kSize - kPreambleSize, 0};
  header += format("{{'descr': '<f4', 'fortran_order': False, 'shape': ({}, {}), }}", rows, width);
  header.resize(kSize - 1, ' ');
  return header + '\n';
}

/// Each number has the fewest digits that read back as the same float.
void append_vector(std::string& json, std::span<const float> values) {
  char separator = '[';
  for (const float value : values) {
    char digits[32];
    json += std::exchange(separator, ',');
    json.append(digits, std::to_chars(digits, std::end(digits), value).ptr);
  }
  json += ']';
}

}  // namespace

EmbeddingWriter::EmbeddingWriter(OutputFile* file, Form form, int width)
    : file_(file), form_(form), width_(width) {
  if (form_ == Form::npy) file_->append(npy_header(0, width_));
}

void EmbeddingWriter::write(const std::string& id, const Embedding& embedding) {
  if (form_ == Form::npy) {
    const std::span values(embedding.values);
    file_->append({reinterpret_cast<const char*>(values.data()), values.size_bytes()});
  } else if (file_) {
    file_->append(json_line(id, embedding));
  } else {
    print(json_line(id, embedding));
  }
  ++count_;
}

void EmbeddingWriter::finish() {
  if (form_ == Form::npy) file_->overwrite(0, npy_header(count_, width_));
  if (file_) file_->publish();
}

std::string EmbeddingWriter::json_line(const std::string& id, const Embedding& embedding) const {
  std::string json = "{\"index\":" + std::to_string(count_);
  if (!id.empty()) json += ",\"id\":" + id;
  json += ",\"tokens\":" + std::to_string(embedding.tokens);
  if (embedding.truncated) json += ",\"truncated\":true";
  json += ",\"embedding\":";
  const bool nested = form_ == Form::json_vector_per_token;
  for (size_t start = 0; start < embedding.values.size(); start += width_) {
    if (nested) json += start == 0 ? '[' : ',';
    append_vector(json, std::span(embedding.values).subspan(start, width_));
  }
  return json + (nested ? "]}\n" : "}\n");
}

}  // namespace suri::cli
