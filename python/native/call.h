#pragma once

#include <condition_variable>
#include <memory>
#include <mutex>
#include <optional>
#include <set>
#include <span>
#include <utility>
#include <vector>

#include "session.h"

namespace suri::python {

/// Where the engine's thread meets the Python threads of one call. It leaves news here, and asks
/// how to steer. A wait is short, so that Python can handle signals between two.
class Exchange {
 public:
  struct Question {
    std::vector<Token> tokens;
    std::vector<float> logits;
  };

  // The engine's side.
  void announce(size_t request);
  /// A `Request::steer`. It throws if the call ends or `session` is closed before the answer comes.
  bool ask(std::span<const Token> tokens, std::span<float> logits, const Session& session);

  /// The requests that have news. With `or_question`, a question ends the wait too.
  std::set<size_t> await_news(bool or_question);
  void await_question();
  std::optional<Question> take_question();
  /// Empty `logits` leave them as they are.
  void answer(std::vector<float> logits, bool go_on);

  /// No more questions will be asked or answered.
  void end();
  bool has_ended() const;

 private:
  mutable std::mutex mutex_;
  std::condition_variable changed_;
  std::set<size_t> news_;
  std::optional<Question> question_;
  std::optional<std::pair<std::vector<float>, bool>> answer_;
  bool ended_ = false;
};

/// The requests of one call from Python. Destroying it cancels them. The GIL guards it.
class Call {
 public:
  explicit Call(const Session& session) : session_(session) {}
  ~Call() { cancel(); }

  /// One of these two, once. `steered` requests ask the exchange before each token.
  void generate(std::vector<Request> requests, bool steered);
  void embed(const EmbeddingRequest& request);

  /// These wait briefly. An update comes with its request's index.
  std::vector<std::pair<size_t, Update>> await_updates(bool or_question);
  std::optional<std::vector<Embedding>> await_embeddings();

  const std::shared_ptr<Exchange>& exchange() const { return exchange_; }
  void cancel();

 private:
  const Session& session_;
  std::shared_ptr<Exchange> exchange_ = std::make_shared<Exchange>();
  std::vector<Generation> generations_;
  std::optional<PendingEmbeddings> embeddings_;
};

}  // namespace suri::python
