#include "engine/embedding_task.h"

#include <algorithm>
#include <cmath>

#include "formats/own_keys.h"

namespace suri {
namespace {

/// Of the class `wanted` against all the others. A lone class's logit is that already.
float log_odds(std::span<const float> logits, int wanted) {
  if (logits.size() == 1) return logits[0];
  std::vector<double> others(logits.begin(), logits.end());
  others.erase(others.begin() + wanted);
  const double largest = *std::max_element(others.begin(), others.end());
  double sum = 0;
  for (const double logit : others) sum += std::exp(logit - largest);
  return static_cast<float>(logits[wanted] - largest - std::log(sum));
}

class EmbeddingTask final : public Task {
 public:
  struct Form {
    Pooling pooling;
    int width;
    bool normalize;
    /// How many tokens at the start are left out of the pooling.
    int unpooled = 0;
    /// If set, the rows are a classifier's logits, and the result is the score of this class.
    std::optional<int> scored_class;
  };

  EmbeddingTask(std::vector<Token> input, bool truncated, const Form& form, size_t index,
                std::shared_ptr<EmbeddingResults> results)
      : form_(form), index_(index), results_(std::move(results)) {
    tokens = std::move(input);
    const auto length = static_cast<int>(tokens.size());
    wanted_begin = form.pooling == Pooling::last ? length - 1 : std::min(form.unpooled, length - 1);
    wanted_end = form.pooling == Pooling::cls ? wanted_begin + 1 : length;
    wants_logits = form.scored_class.has_value();
    // Inputs seldom come again, and would push conversations out of the cache.
    uses_cache = false;
    embedding_ = {.width = form.width, .tokens = length, .truncated = truncated};
  }

  bool cancelled() const override { return results_->cancelled(); }

  void take(std::span<float> row) override {
    if (form_.scored_class) row[0] = log_odds(row, *form_.scored_class);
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

/// The prompt is the model's own, so its control tokens count whatever the text's do.
std::vector<Token> tokenize_input(const Tokenizer& tokenizer, std::string_view prompt,
                                  const std::string& text, bool parse_special) {
  const ByteRange literal[] = {{prompt.size(), prompt.size() + (parse_special ? 0 : text.size())}};
  return tokenizer.encode(std::string(prompt) + text, {.add_special = true, .parse_special = true},
                          literal);
}

/// How many tokens of an input are its prompt's, as sentence-transformers counts them: those of
/// the prompt alone, less a control token at its end.
int count_prompt_tokens(const Tokenizer& tokenizer, std::string_view prompt) {
  if (prompt.empty()) return 0;
  const std::vector<Token> tokens = tokenize_input(tokenizer, prompt, "", true);
  const bool is_closed = !tokens.empty() && tokenizer.piece(tokens.back(), false).empty();
  return static_cast<int>(tokens.size()) - (is_closed ? 1 : 0);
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
  EmbeddingTask::Form form{request.pooling.value_or(network.pooling),
                           request.dimensions > 0 ? request.dimensions : width, request.normalize};
  const std::string_view prompt = network.prompts.find(request.prompt_name);
  const bool pools_prompt = network.prompts.are_pooled() || form.pooling == Pooling::none;
  const int unpooled = pools_prompt ? 0 : count_prompt_tokens(tokenizer, prompt);
  std::vector<std::unique_ptr<Task>> tasks;
  for (const EmbeddingInput& input : request.inputs) {
    const auto* text = std::get_if<std::string>(&input);
    if (text == nullptr && request.prompt_name && !prompt.empty()) {
      fail("a prompt name goes only with text, but an input is tokens");
    }
    form.unpooled = text != nullptr ? unpooled : 0;
    std::vector<Token> tokens =
        text != nullptr ? tokenize_input(tokenizer, prompt, *text, request.parse_special)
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
  if (!network.relevant_class) {
    fail(
        "this model cannot rerank: none of its classifier's labels is known to mean \"relevant\"; "
        "give that label's number with --override-kv {}=int:N",
        own_key::kRelevantLabel);
  }
  const EmbeddingTask::Form form{.pooling = Pooling::cls,
                                 .width = 1,
                                 .normalize = false,
                                 .scored_class = network.relevant_class};
  const std::string query = std::string(network.prompts.find({})) + request.query;
  const size_t bare_query = tokenizer.encode_pair(query, "").tokens.size();
  if (bare_query >= static_cast<size_t>(limits.context)) {
    fail("the query takes {} tokens, which leaves no room in the context of {}", bare_query,
         limits.context);
  }
  std::vector<std::unique_ptr<Task>> tasks;
  for (const std::string& document : request.documents) {
    TokenPair pair = tokenizer.encode_pair(query, document);
    const bool truncated = request.truncate && std::ssize(pair.tokens) > limits.context;
    if (truncated) {
      cut(pair.tokens, limits.context, tokenizer.closing_token_count());
      cut(pair.types, limits.context, tokenizer.closing_token_count());
    }
    limits.check(pair.tokens, format("the query with document {}", tasks.size()));
    auto task = std::make_unique<EmbeddingTask>(std::move(pair.tokens), truncated, form,
                                                tasks.size(), results);
    // RoBERTa's table has one row, for both texts.
    if (network.token_types > 1) task->token_types = std::move(pair.types);
    tasks.push_back(std::move(task));
  }
  expect(*results, tasks.size());
  return tasks;
}

}  // namespace suri
