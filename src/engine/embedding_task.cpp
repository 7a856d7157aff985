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
    /// If set, the result is the score of this class.
    std::optional<int> scored_class;
    /// Gives the logits of the classes. Without it, a row has them already.
    const PooledClassifier* classifier = nullptr;
  };

  EmbeddingTask(std::vector<Token> input, bool truncated, const Form& form, size_t index,
                std::shared_ptr<EmbeddingResults> results)
      : form_(form), index_(index), results_(std::move(results)) {
    tokens = std::move(input);
    const auto length = static_cast<int>(tokens.size());
    wanted_begin = form.pooling == Pooling::last ? length - 1 : std::min(form.unpooled, length - 1);
    wanted_end = form.pooling == Pooling::cls ? wanted_begin + 1 : length;
    wants_logits = form.scored_class && form.classifier == nullptr;
    // Inputs seldom come again, and would push conversations out of the cache.
    uses_cache = false;
    embedding_ = {.width = form.width, .tokens = length, .truncated = truncated};
  }

  bool cancelled() const override { return results_->cancelled(); }

  void take(std::span<float> row) override {
    sum_.resize(form_.scored_class ? row.size() : form_.width);
    for (size_t i = 0; i < sum_.size(); ++i) sum_[i] += row[i];
    ++summed_;
    if (form_.pooling != Pooling::none && wanted_begin + 1 < wanted_end) return;

    if (form_.scored_class) score(*form_.scored_class);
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
  /// Replaces the sum of the rows by the input's score.
  void score(int wanted) {
    std::vector<float> mean;
    mean.reserve(sum_.size());
    for (const double x : sum_) mean.push_back(static_cast<float>(x / summed_));
    if (form_.classifier != nullptr) mean = form_.classifier->logits(std::move(mean));
    sum_ = {log_odds(mean, wanted)};
    summed_ = 1;
  }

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

/// Puts a query and a document together, as a reranker wants them. Both are read literally.
class PairFramer {
 public:
  PairFramer(const Network& network, const Tokenizer& tokenizer, const std::string& query)
      : template_(network.rerank_template),
        tokenizer_(tokenizer),
        query_(std::string(network.prompts.find({})) + query) {}

  TokenPair frame(std::string_view document) const {
    if (!template_) return tokenizer_.encode_pair(query_, document);
    MarkedText pair{template_->before};
    append_literal(template_->has_query_first ? query_ : document, pair);
    pair.text += template_->between;
    append_literal(template_->has_query_first ? document : query_, pair);
    pair.text += template_->after;
    std::vector<Token> tokens = tokenize(pair);
    const size_t count = tokens.size();
    return {std::move(tokens), std::vector<int32_t>(count)};
  }

  /// How many tokens come after the document.
  int closing_count() const {
    if (!template_) return tokenizer_.closing_token_count();
    MarkedText rest;
    if (!template_->has_query_first) {
      rest.text = template_->between;
      append_literal(query_, rest);
    }
    rest.text += template_->after;
    return static_cast<int>(tokenize(rest).size());
  }

 private:
  static void append_literal(std::string_view text, MarkedText& whole) {
    whole.from_user.push_back({whole.text.size(), whole.text.size() + text.size()});
    whole.text += text;
  }

  std::vector<Token> tokenize(const MarkedText& marked) const {
    return tokenizer_.encode(marked.text, {.parse_special = true}, marked.from_user);
  }

  const std::optional<RerankTemplate>& template_;
  const Tokenizer& tokenizer_;
  std::string query_;
};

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
        "this model cannot rerank: that takes a classifier, and its file has no cls.output.weight");
  }
  if (network.causal && !network.rerank_template) {
    fail("this model cannot rerank: its file lacks the key {}, which says how to write a pair",
         RerankTemplate::kKey);
  }
  if (!network.relevant_class) {
    fail(
        "this model cannot rerank: none of its classifier's labels is known to mean \"relevant\"; "
        "give that label's number with --override-kv {}=int:N",
        own_key::kRelevantLabel);
  }
  const PooledClassifier* classifier = network.classifier ? &*network.classifier : nullptr;
  const EmbeddingTask::Form form{
      .pooling = classifier != nullptr ? classifier->pooling : Pooling::cls,
      .width = 1,
      .normalize = false,
      .scored_class = network.relevant_class,
      .classifier = classifier};
  const PairFramer framer(network, tokenizer, request.query);
  const int closing = framer.closing_count();
  const size_t bare_query = framer.frame("").tokens.size();
  if (bare_query >= static_cast<size_t>(limits.context)) {
    fail("the query takes {} tokens, which leaves no room in the context of {}", bare_query,
         limits.context);
  }
  std::vector<std::unique_ptr<Task>> tasks;
  for (const std::string& document : request.documents) {
    TokenPair pair = framer.frame(document);
    const bool truncated = request.truncate && std::ssize(pair.tokens) > limits.context;
    if (truncated) {
      cut(pair.tokens, limits.context, closing);
      cut(pair.types, limits.context, closing);
    }
    limits.check(pair.tokens, format("the query with document {}", tasks.size()));
    auto task = std::make_unique<EmbeddingTask>(std::move(pair.tokens), truncated, form,
                                                tasks.size(), results);
    // In a decoder, the pairs share the template's start and the query.
    task->uses_cache = network.causal;
    // RoBERTa's table has one row, for both texts.
    if (network.token_types > 1) task->token_types = std::move(pair.types);
    tasks.push_back(std::move(task));
  }
  expect(*results, tasks.size());
  return tasks;
}

}  // namespace suri
