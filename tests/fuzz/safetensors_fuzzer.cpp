#include "formats/safetensors.h"
#include "input_file.h"
#include "suri/error.h"

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) try {  // NOLINT
  for (const suri::Tensor& tensor : suri::read_safetensors(input_file(data, size))) {
    // The sanitizer does not know where a mapping ends.
    const std::span<const std::byte> file = tensor.file->bytes();
    const auto offset = static_cast<size_t>(tensor.data.data() - file.data());
    if (offset > file.size() || tensor.data.size() > file.size() - offset) std::abort();
  }
  return 0;
} catch (const suri::Error&) {
  return 0;
}
