#include "backends/gpu/segment.h"

#include <algorithm>

namespace suri::gpu {
namespace {

/// Old recordings are forgotten beyond this many parts in all. One large step on an integrated GPU
/// has hundreds.
constexpr size_t kMostRecordedParts = 1024;

}  // namespace

void Segment::load(const Capacity& capacity, WorkspacePool<Arena::Buffers>& workspaces,
                   const Progress& progress) {
  Launches known;
  for (const StepShape& shape : kernels_.shapes_to_compile(capacity)) {
    for (Launch& launch : plan_.encode(shape)) known.push_back(std::move(launch));
  }
  driver_.compile(known);
  // The weights come last, as they take longest.
  plan_.cache.allocate(driver_);
  claim_untaken_pages();
  plan_.workspace.allocate(driver_, workspaces);
  plan_.weights.load(driver_, stream_, progress);
  wait();
}

void Segment::write(ValueId value, std::span<const float> rows) {
  plan_.workspace.write(stream_, value, rows);
}

void Segment::run(const Batch& batch, std::span<double> seconds) {
  const StepShape shape = plan_.workspace.describe(batch);
  is_running_ = true;
  plan_.workspace.upload_tables(stream_);
  if (seconds.empty()) return launch(shape);
  const std::vector<Launches> lists = plan_.encode_apart(shape);
  for (const Launches& list : lists) driver_.compile(list);
  driver_.time(lists, seconds);
}

void Segment::launch(const StepShape& shape) {
  auto found = std::find_if(recordings_.begin(), recordings_.end(),
                            [&](const Recorded& old) { return old.shape == shape; });
  const bool is_new = found == recordings_.end();
  if (is_new) found = recordings_.insert(found, {shape, nullptr});
  std::rotate(recordings_.begin(), found, found + 1);
  std::unique_ptr<Recording>& recording = recordings_.front().recording;
  if (!recording) {
    const Launches launches = plan_.encode(shape);
    driver_.compile(launches);
    // Recording keeps the GPU waiting, and many a step with a prompt has a shape that is not seen
    // again.
    const bool may_not_recur = is_new && shape.run_rows > 1;
    if (!launches.empty() && !may_not_recur) recording = driver_.record(launches);
    forget_old_recordings();
    if (!recording && !launches.empty()) driver_.launch(launches);
  }
  if (recording) recording->replay();
}

void Segment::forget_old_recordings() {
  size_t kept = 0;
  size_t parts = 0;
  for (; kept < std::min(recordings_.size(), kernels_.traits.most_recordings); ++kept) {
    if (recordings_[kept].recording) parts += recordings_[kept].recording->parts();
    if (kept > 0 && parts > kMostRecordedParts) break;
  }
  if (kept == recordings_.size()) return;
  stream_.wait();  // one of them may still be running
  recordings_.resize(kept);
}

void Segment::wait() {
  stream_.wait();
  is_running_ = false;
}

void Segment::read(ValueId value, int first_row, std::span<float> rows) {
  if (rows.empty()) return wait();
  plan_.workspace.read(stream_, value, first_row, rows);
}

std::span<const TokenLogit> Segment::best_logits(int row) {
  if (!plan_.workspace.has_logits()) return {};
  if (is_running_) wait();
  return plan_.workspace.best_logits(row);
}

void Segment::claim_untaken_pages() {
  const uint64_t untaken = plan_.cache.untaken_bytes();
  claim_.set(untaken, untaken > 0 ? plan_.cache.growing_bytes() : 0);
}

bool Segment::hold_pages(GroupId group, int pages) {
  if (!plan_.cache.differs_from(group, pages)) return true;
  wait();
  recordings_.clear();
  const bool is_held = plan_.cache.resize(driver_, group, pages);
  claim_untaken_pages();
  return is_held;
}

void Segment::copy_page(GroupId group, int from, int to) {
  if (from == to) return;
  const std::vector<Range> sources = plan_.cache.page(group, from);
  const std::vector<Range> targets = plan_.cache.page(group, to);
  for (size_t i = 0; i < sources.size(); ++i) driver_.copy(sources[i], targets[i]);
}

void Segment::export_page(GroupId group, int page, std::span<std::byte> bytes) {
  for (const Range& part : plan_.cache.page(group, page)) {
    stream_.download(part, bytes.first(part.bytes));
    bytes = bytes.subspan(part.bytes);
  }
}

void Segment::import_page(GroupId group, int page, std::span<const std::byte> bytes) {
  for (const Range& part : plan_.cache.page(group, page)) {
    stream_.upload(part, bytes.first(part.bytes));
    bytes = bytes.subspan(part.bytes);
  }
  wait();
}

}  // namespace suri::gpu
