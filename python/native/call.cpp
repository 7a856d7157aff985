#include "call.h"

#include <algorithm>
#include <chrono>
#include <stdexcept>

#include "interpreter.h"

namespace suri::python {
namespace {

constexpr std::chrono::milliseconds kLongestWait{50};

}  // namespace

void Exchange::announce(size_t request) {
  const std::lock_guard lock(mutex_);
  news_.insert(request);
  changed_.notify_all();
}

bool Exchange::ask(std::span<const Token> tokens, std::span<float> logits, const Session& session) {
  std::unique_lock lock(mutex_);
  question_ = {{tokens.begin(), tokens.end()}, {logits.begin(), logits.end()}};
  changed_.notify_all();
  while (!answer_) {
    if (ended_ || session.is_closed()) throw std::runtime_error("the request was cancelled");
    changed_.wait_for(lock, kLongestWait);
  }
  const auto [changed, go_on] = *std::exchange(answer_, {});
  std::copy_n(changed.begin(), std::min(changed.size(), logits.size()), logits.begin());
  return go_on;
}

std::set<size_t> Exchange::await_news(bool or_question) {
  std::unique_lock lock(mutex_);
  changed_.wait_for(lock, kLongestWait,
                    [&] { return !news_.empty() || (or_question && question_); });
  return std::exchange(news_, {});
}

void Exchange::await_question() {
  std::unique_lock lock(mutex_);
  changed_.wait_for(lock, kLongestWait, [&] { return question_ || ended_; });
}

std::optional<Exchange::Question> Exchange::take_question() {
  const std::lock_guard lock(mutex_);
  return ended_ ? std::nullopt : std::exchange(question_, {});
}

void Exchange::answer(std::vector<float> logits, bool go_on) {
  const std::lock_guard lock(mutex_);
  answer_.emplace(std::move(logits), go_on);
  changed_.notify_all();
}

void Exchange::end() {
  const std::lock_guard lock(mutex_);
  ended_ = true;
  changed_.notify_all();
}

bool Exchange::has_ended() const {
  const std::lock_guard lock(mutex_);
  return ended_;
}

void Call::generate(std::vector<Request> requests, bool steered) {
  std::shared_ptr<Model> shared = session_.model();
  generations_ = without_gil([&] {
    const std::shared_ptr<Model> model = std::move(shared);
    // The exchange ends when the engine drops the last request that could ask a question.
    const std::shared_ptr<Exchange> asked(exchange_.get(),
                                          [exchange = exchange_](Exchange*) { exchange->end(); });
    std::vector<Generation> generations;
    for (Request& request : requests) {
      if (steered) {
        request.steer = [asked, &session = session_](auto tokens, auto logits) {
          return asked->ask(tokens, logits, session);
        };
      }
      const auto announce = [exchange = exchange_, index = generations.size()] {
        exchange->announce(index);
      };
      generations.push_back(model->generate(std::move(request), announce));
    }
    return generations;
  });
}

void Call::embed(const EmbeddingRequest& request) {
  const auto announce = [exchange = exchange_] { exchange->announce(0); };
  std::shared_ptr<Model> model = session_.model();
  embeddings_ = without_gil([&] { return std::exchange(model, {})->embed(request, announce); });
  if (exchange_->has_ended()) embeddings_.reset();  // it was cancelled while tokenizing
}

std::vector<std::pair<size_t, Update>> Call::await_updates(bool or_question) {
  session_.require_open();
  const std::set<size_t> news = without_gil([&] { return exchange_->await_news(or_question); });
  session_.require_open();
  std::vector<std::pair<size_t, Update>> updates;
  for (const size_t index : news) {
    if (std::optional<Update> update = generations_.at(index).poll()) {
      updates.emplace_back(index, std::move(*update));
    }
  }
  return updates;
}

std::optional<std::vector<Embedding>> Call::await_embeddings() {
  session_.require_open();
  without_gil([&] { exchange_->await_news(false); });
  session_.require_open();
  if (!embeddings_.value().ready()) return std::nullopt;
  return embeddings_->get();
}

void Call::cancel() {
  if (session_.is_inherited()) {
    leak(exchange_);
    leak(std::exchange(generations_, {}));
    leak(std::exchange(embeddings_, {}));
    return;
  }
  exchange_->end();
  generations_.clear();
  embeddings_.reset();
}

}  // namespace suri::python
