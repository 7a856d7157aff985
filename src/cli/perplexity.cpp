// The method is llama-perplexity's, so that the two programs' numbers can be compared.
#include <algorithm>
#include <cmath>

#include "base/error.h"
#include "cli/commands.h"
#include "cli/console.h"
#include "cli/input.h"
#include "cli/loading.h"

namespace suri::cli {
namespace {

// The shortest chunk that scores two tokens, which an uncertainty needs.
constexpr int kMinChunkTokens = 5;

class Losses {
 public:
  void add(double loss) {
    count_ += 1;
    sum_ += loss;
    squares_ += loss * loss;
  }

  double perplexity() const { return std::exp(sum_ / count_); }

  double standard_error() const {
    const double mean = sum_ / count_;
    return perplexity() * std::sqrt(std::max(squares_ / count_ - mean * mean, 0.0) / (count_ - 1));
  }

 private:
  double count_ = 0;
  double sum_ = 0;
  double squares_ = 0;
};

std::optional<Token> added_bos(const Vocabulary& vocabulary) {
  const std::vector<Token> added = vocabulary.tokenize("", {.add_special = true});
  return !added.empty() && added.front() == vocabulary.bos() ? vocabulary.bos() : std::nullopt;
}

}  // namespace

void perplexity_command(const Arguments& arguments) {
  if (arguments.chunks == 0) throw UsageError("--chunks must be positive, or -1 for all");
  const std::string text = without_final_newline(read_text(arguments.input));
  Model model = load_model(arguments.model, arguments.load);
  require_generation(model);
  const int length = model.memory().context;
  if (length < kMinChunkTokens) throw UsageError(format("-c must be at least {}", kMinChunkTokens));
  const std::vector<Token> tokens = model.vocabulary().tokenize(text, {.add_special = true});
  ptrdiff_t chunks = std::ssize(tokens) / length;
  if (chunks == 0) {
    fail("the text has {} tokens, but one chunk takes {}; use more text or lower -c", tokens.size(),
         length);
  }
  if (arguments.chunks > 0) chunks = std::min<ptrdiff_t>(chunks, arguments.chunks);

  const std::optional<Token> bos = added_bos(model.vocabulary());
  Losses losses;
  for (ptrdiff_t chunk = 0; chunk < chunks; ++chunk) {
    const auto start = tokens.begin() + chunk * length;
    // Only the second half is scored, so that every scored token has some context.
    Request request{.prompt = {start, start + length},
                    .max_tokens = 0,
                    .score_prompt_from = length / 2 + 1,
                    .cache_prompt = false};
    if (bos) request.prompt.front() = *bos;
    const Summary summary = *model.generate(std::move(request)).finish().summary;
    check_finished(summary);
    for (const float logprob : summary.prompt_logprobs) losses.add(-logprob);
    note(format("[{}/{}] {:.4f}", chunk + 1, chunks, losses.perplexity()));
  }
  print(format("Final estimate: PPL = {:.4f} +/- {:.5f}\n", losses.perplexity(),
               losses.standard_error()));
}

}  // namespace suri::cli
