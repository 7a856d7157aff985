#pragma once

#include <string_view>

namespace suri {

/// Throws, with the remedy, if a file's bytes are what a failed download leaves in place of a
/// model: nothing, a web page or a Git LFS pointer. The message leaves naming the file to the
/// caller.
void refuse_failed_download(std::string_view bytes);

}  // namespace suri
