#include "engine/embedding_task.h"

#include <algorithm>
#include <cmath>

namespace suri {
namespace {

class EmbeddingTask final : public Task {
 public:
  struct Form {
    Pooling pooling;
    int width;
    bool normalize;
  };

  EmbeddingTask(std::vector<Token> input, bool truncated, const Form& form, size_t index,
                std::shared_ptr<EmbeddingResults> results)
      : form_(form), index_(index), results_(std::move(results)) {
    tokens = std::move(input);
    const auto length = static_cast<int>(tokens.size());
    wanted_begin = form.pooling == Pooling::last ? length - 1 : 0;
    wanted_end = form.pooling == Pooling::cls ? 1 : length;
    wants_logits = false;
    // Inputs seldom come again, and would push conversations out of the cache.
    uses_cache = false;
    embedding_ = {.width = form.width, .tokens = length, .truncated = truncated};
  }

  bool cancelled() const override { return results_->cancelled(); }

  void take(std::span<float> row) override {
    sum_.resize(form_.width);
    for (int i = 0; i < form_.width; ++i) sum_[i] += row[i];
    ++summed_;
    if (form_.pooling != Pooling::none && wanted_begin + 1 < wanted_end) return;

    double squares = 0;
    for (const double x : sum_) squares += x * x;
    if (!std::isfinite(squares))
      suri::fail("the model gave a number that is not finite; its file may be damaged");
    const double divisor = form_.normalize && squares > 0 ? std::sqrt(squares) : summed_;
    for (const double x : sum_) embedding_.values.push_back(static_cast<float>(x / divisor));
    sum_ = {};
    summed_ = 0;
  }

  void complete() override { end(std::nullopt); }
  void abandon() override { end("the request was cancelled"); }
  void fail(const std::string& message) override { end(message); }

 private:
  void end(std::optional<std::string> error) {
    results_->post([&](EmbeddingBatch& batch) {
      batch.embeddings[index_] = std::move(embedding_);
      if (!batch.error) batch.error = std::move(error);
      return --batch.unfinished == 0;
    });
  }

  Form form_;
  size_t index_;
  std::shared_ptr<EmbeddingResults> results_;
  Embedding embedding_;
  std::vector<double> sum_;
  int summed_ = 0;
};

/// Cuts `items` to `length`, keeping the `closing` last ones.
template <class T>
void cut(std::vector<T>& items, int length, int closing) {
  items.erase(items.begin() + std::max(0, length - closing),
              items.end() - std::min(closing, length));
}

void expect(EmbeddingResults& results, size_t count) {
  results.post([&](EmbeddingBatch& batch) {
    batch.embeddings.resize(count);
    batch.unfinished = count;
    return count == 0;
  });
}

}  // namespace

std::vector<std::unique_ptr<Task>> EmbeddingTasks::make(const EmbeddingRequest& request) const {
  const int width = network.program.values[network.program.hidden.value()].width;
  if (request.dimensions < 0 || request.dimensions > width) {
    fail("dimensions is {}, but this model's vectors have {}", request.dimensions, width);
  }
  const EmbeddingTask::Form form{request.pooling.value_or(network.pooling),
                                 request.dimensions > 0 ? request.dimensions : width,
                                 request.normalize};
  std::vector<std::unique_ptr<Task>> tasks;
  for (const EmbeddingInput& input : request.inputs) {
    const auto* text = std::get_if<std::string>(&input);
    std::vector<Token> tokens = text != nullptr ? tokenizer.encode(*text, {.add_special = true})
                                                : std::get<std::vector<Token>>(input);
    const bool truncated = request.truncate && std::ssize(tokens) > limits.context;
    if (truncated)
      cut(tokens, limits.context, text != nullptr ? tokenizer.closing_token_count() : 0);
    limits.check(tokens,
                 request.inputs.size() == 1 ? "the input" : format("input {}", tasks.size()));
    tasks.push_back(
        std::make_unique<EmbeddingTask>(std::move(tokens), truncated, form, tasks.size(), results));
  }
  expect(*results, tasks.size());
  return tasks;
}

std::vector<std::unique_ptr<Task>> EmbeddingTasks::make(const RerankRequest& request) const {
  if (network.head != Network::Head::classes) {
    fail(
        "this model cannot rerank: that takes a BERT or XLM-RoBERTa cross-encoder, with its "
        "classifier");
  }
  const EmbeddingTask::Form form{
      Pooling::cls, network.program.values[network.program.logits.value()].width, false};
  const size_t bare_query = tokenizer.encode_pair(request.query, "").tokens.size();
  if (bare_query >= static_cast<size_t>(limits.context)) {
    fail("the query takes {} tokens, which leaves no room in the context of {}", bare_query,
         limits.context);
  }
  std::vector<std::unique_ptr<Task>> tasks;
  for (const std::string& document : request.documents) {
    TokenPair pair = tokenizer.encode_pair(request.query, document);
    const bool truncated = request.truncate && std::ssize(pair.tokens) > limits.context;
    if (truncated) {
      cut(pair.tokens, limits.context, tokenizer.closing_token_count());
      cut(pair.types, limits.context, tokenizer.closing_token_count());
    }
    limits.check(pair.tokens, format("the query with document {}", tasks.size()));
    auto task = std::make_unique<EmbeddingTask>(std::move(pair.tokens), truncated, form,
                                                tasks.size(), results);
    task->wants_logits = true;
    // RoBERTa's table has one row, for both texts.
    if (network.token_types > 1) task->token_types = std::move(pair.types);
    tasks.push_back(std::move(task));
  }
  expect(*results, tasks.size());
  return tasks;
}

}  // namespace suri
