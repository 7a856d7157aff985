#include "base/os/posix/advice.h"

namespace suri::os {

// Apple silicon has one size of page, 16 KiB, and one memory node.
bool has_only_small_pages() { return false; }

void prefer_huge_pages(Pages /*range*/) {}

void prefer_node(Pages /*range*/, int /*node*/) {}

void preload(Pages range_of_file) { advise(range_of_file, MADV_WILLNEED); }

// Here the pages stay resident, but become the first that the system takes.
void evict(Pages range_of_file) { advise(range_of_file, MADV_DONTNEED); }

}  // namespace suri::os
