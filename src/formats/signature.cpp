#include "formats/signature.h"

#include "base/error.h"

namespace suri {

void refuse_failed_download(std::string_view bytes) {
  if (bytes.empty()) fail("the file is empty; download it again");
  if (bytes.starts_with("version https://git-lfs")) {
    fail("it is a Git LFS pointer, not the file itself; run 'git lfs pull' in its repository");
  }
  const std::string_view start = bytes.substr(0, 64);
  for (const std::string_view tag : {"<!DOCTYPE", "<!doctype", "<html", "<HTML", "<?xml"}) {
    if (start.find(tag) != std::string_view::npos) {
      fail("it is a web page, not a model; download the file itself rather than the page about it");
    }
  }
}

}  // namespace suri
