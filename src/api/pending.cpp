// The owner's ends of the engine's mailboxes.

#include <utility>

#include "base/error.h"
#include "engine/channel.h"
#include "suri/embedding.h"
#include "suri/generation.h"

namespace suri {
namespace {

bool has_news(const Update& update) { return !update.tokens.empty() || update.summary; }

Update take(Update& update) {
  Update taken = std::exchange(update, {});
  update.summary = taken.summary;
  return taken;
}

constexpr auto kAtOnce = [](const auto& /*contents*/) { return true; };

bool is_done(const EmbeddingBatch& batch) { return batch.unfinished == 0; }

}  // namespace

Generation::Generation(std::shared_ptr<Channel> channel) : channel_(std::move(channel)) {}

Generation& Generation::operator=(Generation&& other) noexcept {
  Generation taken(std::move(other));
  std::swap(channel_, taken.channel_);
  return *this;
}

Generation::~Generation() {
  if (channel_) channel_->close();
}

Update Generation::next() { return channel_->collect(has_news, take); }

std::optional<Update> Generation::poll() {
  return channel_->collect(kAtOnce, [](Update& update) {
    return has_news(update) ? std::optional(take(update)) : std::nullopt;
  });
}

Update Generation::finish() {
  return channel_->collect([](const Update& update) { return update.summary.has_value(); }, take);
}

void Generation::cancel() { channel_->cancel(); }

uint64_t Generation::held_bytes() const { return channel_->held_bytes; }

PendingEmbeddings::PendingEmbeddings(std::shared_ptr<EmbeddingResults> results)
    : results_(std::move(results)) {}

PendingEmbeddings& PendingEmbeddings::operator=(PendingEmbeddings&& other) noexcept {
  PendingEmbeddings taken(std::move(other));
  std::swap(results_, taken.results_);
  return *this;
}

PendingEmbeddings::~PendingEmbeddings() {
  if (results_) results_->close();
}

bool PendingEmbeddings::ready() const { return results_->collect(kAtOnce, is_done); }

std::vector<Embedding> PendingEmbeddings::get() {
  return results_->collect(is_done, [](EmbeddingBatch& batch) {
    if (batch.error) fail("{}", *batch.error);
    return std::exchange(batch.embeddings, {});
  });
}

}  // namespace suri
