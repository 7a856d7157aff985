#include "server/protocols/route.h"

#include <algorithm>
#include <climits>
#include <utility>

#include "base/error.h"
#include "server/http/error_body.h"
#include "server/protocols/lora.h"

namespace suri::server {
namespace {

// With up to this many alternatives a token, a reply is cut to the limit. With more it would be
// cut so short that a refusal says it better.
constexpr int kMostUsualAlternatives = 100;

/// A reply that shifts its context has no end of its own, and may be held whole.
constexpr int64_t kMostContextsPerReply = 10;

/// Returns the most tokens that the reply to a prompt of this length can have.
int bound_length(Request& request, size_t length, int context) {
  constexpr int kUntilFull = -2;  // as in llama.cpp
  if (request.max_tokens == kUntilFull) request.kept_in_shift.reset();
  if (!request.kept_in_shift) return context - static_cast<int>(length) + 1;
  const auto most = static_cast<int>(std::min<int64_t>(kMostContextsPerReply * context, INT_MAX));
  if (request.max_tokens < 0 || request.max_tokens > most) request.max_tokens = most;
  return most;
}

template <class Submit>
PendingEmbeddings advising_to_truncate(const Submit& submit) {
  try {
    return submit();
  } catch (const Error& error) {
    if (!is_input_too_long(error)) throw;
    fail(R"({}; split it, send "truncate": true, or start the server with --truncate)",
         error.what());
  }
}

/// Shortens `request` if it must, and returns the most log-probabilities that its reply can hold.
int64_t bound_logprobs(Request& request, int room) {
  if (!request.top_logprobs) return 0;
  const int per_token = std::max(*request.top_logprobs, 1);
  const int64_t length = request.max_tokens < 0 ? room : std::min(request.max_tokens, room);
  if (length * per_token <= kMaxLogprobsPerReply) return length * per_token;
  if (per_token > kMostUsualAlternatives) {
    throw Error("\"n_probs\" or \"top_logprobs\" must be at most " +
                std::to_string(kMostUsualAlternatives) + ", or at most " +
                std::to_string(kMaxLogprobsPerReply) + " divided by the tokens asked for");
  }
  request.max_tokens = static_cast<int>(kMaxLogprobsPerReply / per_token);
  return kMaxLogprobsPerReply;
}

/// What a request's generations have of the server's allowances.
struct Shares {
  Shares(Allowance& all_logprobs, Allowance& all_bytes)
      : logprobs(all_logprobs), bytes(all_bytes) {}

  void hold_bytes(int64_t count) {
    if (const int64_t limit = bytes.allowance().limit(); count > limit) {
      fail("the request's prompts and choices would take {} MiB, and the limit is {} MiB",
           count >> 20, limit >> 20);
    }
    if (!bytes.try_resize(count)) {
      throw HttpError(429, "the requests in progress hold too much memory; try again shortly");
    }
  }

  Allowance::Share logprobs;
  Allowance::Share bytes;
};

}  // namespace

bool is_input_too_long(const Error& error) {
  return std::string_view(error.what()).find("more than the context of") != std::string_view::npos;
}

int64_t count_prompt_logprobs(const Request& request, size_t length, const Vocabulary& vocabulary) {
  if (!request.score_prompt_from) return 0;
  const int per_token = std::clamp(request.top_logprobs.value_or(0), 1, vocabulary.size());
  return static_cast<int64_t>(length) * per_token;
}

Generation Call::generate(Request wanted) const {
  return std::move(generate_all(std::move(wanted), {}).front());
}

std::vector<Generation> Call::generate_all(Request wanted, Fanout fanout) const {
  if (fanout.prompts.empty()) fanout.prompts.push_back(std::exchange(wanted.prompt, {}));
  const int context = model.memory().context;
  int64_t logprobs = 0;
  int64_t prompt_bytes = 0;
  for (const std::vector<Token>& prompt : fanout.prompts) {
    if (std::ssize(prompt) >= context) {
      throw PromptTooLong(prompt.size(), context, images.note_on(wanted.images));
    }
    const int room = bound_length(wanted, prompt.size(), context);
    logprobs += fanout.choices * bound_logprobs(wanted, room);
    logprobs += fanout.choices * count_prompt_logprobs(wanted, prompt.size(), model.vocabulary());
    prompt_bytes += fanout.choices * std::ssize(prompt) * int64_t{sizeof(Token)};
  }
  const auto shares = std::make_shared<Shares>(logprobs_in_flight, prepared_bytes);
  if (!shares->logprobs.try_resize(logprobs)) {
    throw HttpError(429, "too many log-probabilities are on order; try again shortly");
  }
  shares->hold_bytes(prompt_bytes);  // the part that is known before it is taken
  record.prompt_tokens = prompt_bytes / int64_t{sizeof(Token)};

  wanted.cache_namespace = client;
  wanted.adapter_scales = llama::adapter_scales(*this);
  const std::vector<PromptImage> placed = wanted.images;
  std::vector<Generation> generations;
  try {
    // The generations keep their callback, and with it the shares, until they are destroyed.
    generations =
        model.generate_all(std::move(wanted), std::move(fanout), [wake = wake, shares] { wake(); });
  } catch (const Error& error) {
    images.blame(error, placed);
    throw;
  }
  uint64_t held = 0;
  for (const Generation& generation : generations) held += generation.held_bytes();
  shares->hold_bytes(static_cast<int64_t>(held));
  return generations;
}

PendingEmbeddings Call::embed(EmbeddingRequest wanted) const {
  wanted.cache_namespace = client;
  wanted.adapter_scales = llama::adapter_scales(*this);
  return advising_to_truncate([&] { return model.embed(wanted, wake); });
}

PendingEmbeddings Call::rerank(RerankRequest wanted) const {
  wanted.cache_namespace = client;
  wanted.adapter_scales = llama::adapter_scales(*this);
  return advising_to_truncate([&] { return model.rerank(wanted, wake); });
}

}  // namespace suri::server
