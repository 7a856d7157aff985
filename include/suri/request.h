#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "suri/conversation.h"
#include "suri/sampling.h"
#include "suri/token.h"

#pragma GCC visibility push(default)
namespace suri {

class ReplyReader;
namespace chat {
struct ReplySyntax;
}

struct Request {
  std::vector<Token> prompt;
  /// Negative runs until the model stops or the context is full. Zero only computes the prompt.
  int max_tokens = -1;
  SamplingOptions sampling;
  /// The reply ends before the first of these to appear, outside a chat's reasoning. They see the
  /// text of the control tokens that they hold.
  std::vector<std::string> stop;
  /// Ban the tokens that end a reply.
  bool ignore_eos = false;
  /// Show the text of control tokens in the reply.
  bool render_special = false;
  /// Control tokens with exactly these texts are always shown in the reply, are seen by
  /// `grammar_triggers`, and match a grammar's literals by their text. While a grammar governs, all
  /// other control tokens are banned, except the end tokens where it may end.
  std::vector<std::string> preserved_tokens;
  /// GBNF that the reply must match. Empty for none.
  std::string grammar;
  /// The text of a JSON Schema that the reply must satisfy, instead of `grammar`. Empty for none.
  std::string json_schema;
  /// If there are any, the reply is free, and may end, until one of them appears in its text. The
  /// grammar or schema governs everything after that string.
  std::vector<std::string> grammar_triggers;
  /// Report each generated token's log-probability and this many of the likeliest tokens.
  std::optional<int> top_logprobs;
  /// Report the log-probability of each prompt token from this index on, which is at least 1.
  /// With `top_logprobs`, the likeliest tokens in each of those places are reported too.
  std::optional<int> score_prompt_from;
  /// Start from cached work, and leave this request's in the cache. It never changes the answer.
  bool cache_prompt = true;
  /// Text that the reply may not hold, in any ASCII letter case. When one appears, the reply goes
  /// back to the token in which it began, and chooses another.
  std::vector<std::string> banned_phrases;
  /// Called before each token is chosen, with the prompt and the reply so far. It may change the
  /// logits, and ends the reply, with `FinishReason::end_of_text`, by returning false. It runs on
  /// the engine's thread, so every request waits for it and it must wait for none. What it throws
  /// fails this request alone. It is called again where a banned phrase sends the reply back.
  std::function<bool(std::span<const Token> tokens, std::span<float> logits)> steer;
  /// Cached work is shared only between requests with the same namespace. Give each user one, since
  /// a cache hit shows, in its counts and its speed, that someone has sent that prompt.
  std::string cache_namespace;
  /// Set by `Vocabulary::chat`, to find reasoning and tool calls for `Update::parts`.
  std::shared_ptr<const ReplyReader> reply_reader;
  /// Set by it too, so that reasoning is kept to its budget and spared by `stop`.
  std::shared_ptr<const chat::ReplySyntax> reply_syntax;
  /// Also from `Vocabulary::chat`: the turns of calls and results after the user's last message. It
  /// helps the cache, and changes no reply.
  int turns_since_user = 0;
  /// The images in `prompt`, in order.
  std::vector<PromptImage> images;
  /// The scale of each of `Model::adapters`, of which zero turns one off. Unset is the model's.
  std::optional<std::vector<float>> adapter_scales;
  /// Send updates with `progress` while the prompt is computed.
  bool report_progress = false;
  /// If it is set, a full context does not end the reply. The sequence keeps a BOS, any images and
  /// this many tokens at its start (negative is the whole prompt), loses the older half of the
  /// rest, and is computed again.
  std::optional<int> kept_in_shift;
};

/// Makes several replies of one `Request`.
struct Fanout {
  /// If there are any, they take the place of the request's prompt.
  std::vector<std::vector<Token>> prompts;
  /// Replies to each prompt. A given seed rises by one from each to the next.
  int choices = 1;
};

struct GeneratedToken {
  Token token = 0;
  /// These two are filled when the request has `top_logprobs`.
  float logprob = 0;
  std::vector<TokenLogprob> top;
};

enum class FinishReason { end_of_text, stop_string, max_tokens, context_full, cancelled, error };

struct Summary {
  FinishReason reason = FinishReason::end_of_text;
  /// The stop string that matched, or the error's message.
  std::string detail;
  uint64_t seed = 0;
  int prompt_tokens = 0;
  /// The part of the prompt that came from the cache.
  int cached_tokens = 0;
  int generated_tokens = 0;
  /// From the start of work on the request until its first token is chosen.
  double prompt_seconds = 0;
  /// From the first token to the last, which is `generated_tokens - 1` steps.
  double generation_seconds = 0;
  /// See `Request::score_prompt_from`.
  std::vector<float> prompt_logprobs;
  /// Tokens that speculative decoding guessed, and those of them that were right.
  int drafted_tokens = 0;
  int accepted_tokens = 0;
  /// If the request has `top_logprobs`, the likeliest tokens for each of `prompt_logprobs`.
  std::vector<std::vector<TokenLogprob>> prompt_top;
  /// See `Request::kept_in_shift`.
  int context_shifts = 0;
};

/// How much of a prompt has been computed, in tokens.
struct PromptProgress {
  int total = 0;
  int cached = 0;
  /// With those that came from the cache.
  int done = 0;
  /// Since work on the request started.
  double seconds = 0;
};

/// All that a request has produced since its last update was taken.
struct Update {
  /// Valid UTF-8. It lags behind `tokens` while a character or a stop string may be incomplete.
  std::string text;
  std::vector<GeneratedToken> tokens;
  /// Present in the last update.
  std::optional<Summary> summary;
  /// `text` as reasoning, content and tool calls; all content, unless the request is a chat's. It
  /// lags behind `text` while a marker may be incomplete.
  std::vector<ChatDelta> parts;
  /// The latest, if there is news of it. See `Request::report_progress`.
  std::optional<PromptProgress> progress;
};

/// What a model is doing, as of its last step. A request that has ended is never counted.
struct Activity {
  /// Sequences: a request for embeddings has one for each input.
  int running = 0;
  int waiting = 0;
  /// KV pages that running sequences hold. Pages that are only cached do not count.
  int pages_in_use = 0;
  // Since the model was loaded.
  uint64_t steps = 0;
  uint64_t computed_tokens = 0;
  /// Times that a sequence gave up its pages to an older one, to go on later.
  uint64_t pauses = 0;
  /// Set once a device has failed. From then on every request ends with this error.
  std::string fault;
};

}  // namespace suri
#pragma GCC visibility pop
