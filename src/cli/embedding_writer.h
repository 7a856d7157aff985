#pragma once

#include <cstddef>
#include <string>

#include "base/output_file.h"
#include "suri/embedding.h"

namespace suri::cli {

/// Writes results in the order given, as JSON Lines or as the rows of a NumPy matrix.
class EmbeddingWriter {
 public:
  enum class Form { json_vector, json_vector_per_token, npy };

  /// Without a `file` it writes to standard output, which cannot take `Form::npy`.
  EmbeddingWriter(OutputFile* file, Form form, int width);

  void write(const std::string& id, const Embedding& embedding);
  /// Makes the file appear.
  void finish();
  size_t count() const { return count_; }

 private:
  std::string json_line(const std::string& id, const Embedding& embedding) const;

  OutputFile* file_;
  Form form_;
  int width_;
  size_t count_ = 0;
};

}  // namespace suri::cli
