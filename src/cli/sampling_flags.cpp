#include "cli/sampling_flags.h"

#include <algorithm>
#include <charconv>
#include <cstdint>
#include <utility>

#include "cli/flag_values.h"

namespace suri::cli {
namespace {

Setter seed(std::optional<uint64_t>& target) {
  return [&target](const std::string& value) {
    target.reset();
    if (value == "-1") return;
    uint64_t number = 0;
    const auto [end, error] = std::from_chars(value.data(), value.data() + value.size(), number);
    if (error != std::errc() || *end != '\0') throw UsageError("a whole number, or -1 for random");
    if (number != UINT32_MAX) target = number;  // which is -1 to llama.cpp
  };
}

Setter logit_bias(std::vector<std::pair<Token, float>>& target) {
  return [&target](const std::string& value) {
    const size_t sign = std::min(value.find_first_of("+-"), value.size());
    try {
      target.emplace_back(parse_int(value.substr(0, sign), 0), parse_float(value.substr(sign)));
    } catch (const UsageError&) {
      throw UsageError("a token id and a signed bias, such as 15043+1 or 15043-inf");
    }
  };
}

Setter sequence_breaker(std::vector<std::string>& target) {
  return [&target, first = true](const std::string& value) mutable {
    if (std::exchange(first, false) || value == "none") target.clear();
    if (value != "none") target.push_back(value);
  };
}

/// Makes the setters of numbers that must hold against a model's own, even at their usual values.
/// `step` is the one that reads the number.
class Choices {
 public:
  explicit Choices(std::vector<SamplingChoice>& made) : made_(&made) {}

  Setter real(float SamplingOptions::*setting, std::optional<SamplerStep> step = {}) const {
    return choose(setting, step, parse_float);
  }

  Setter whole(int SamplingOptions::*setting, std::optional<SamplerStep> step, int least = INT_MIN,
               int most = INT_MAX) const {
    return choose(setting, step,
                  [=](std::string_view text) { return parse_int(text, least, most); });
  }

 private:
  template <class Number, class Parse>
  Setter choose(Number SamplingOptions::*setting, std::optional<SamplerStep> step,
                Parse parse) const {
    return [made = made_, setting, step, parse](const std::string& text) {
      made->emplace_back([setting, step, value = parse(text)](SamplingOptions& options) {
        options.*setting = value;
        if (step && options.order) add_step(*options.order, *step);
      });
    };
  }

  /// A file's list of steps may lack the one that a flag is for.
  static void add_step(std::vector<SamplerStep>& order, SamplerStep step) {
    if (std::find(order.begin(), order.end(), step) != order.end()) return;
    const auto is_later = [step](SamplerStep other) { return other > step; };
    order.insert(std::find_if(order.begin(), order.end(), is_later), step);
  }

  std::vector<SamplingChoice>* made_;
};

}  // namespace

FlagGroup sampling_flags(Arguments& arguments) {
  using enum SamplerStep;
  using S = SamplingOptions;
  using Text = const std::string&;
  const Choices choices(arguments.sampling_choices);
  Request& request = arguments.request;
  SamplingOptions& s = request.sampling;
  const auto stop = [&request](const std::string& value) {
    if (!value.empty()) request.stop.push_back(value);
  };
  return {
      "Sampling (a model's file may have other defaults; a flag wins over them)",
      {
          {"-n --predict --n-predict", "N", "The most tokens in a reply (default -1: no limit)",
           [&request](Text count) { request.max_tokens = parse_int(count); }},
          {"-r --reverse-prompt", "TEXT", "End the reply before this text; repeatable", stop},
          {"--ignore-eos", "", "Never end the reply by choice",
           [&request](Text) { request.ignore_eos = true; }},
          {"-sp --special", "", "Show control tokens",
           [&request](Text) { request.render_special = true; }},
          {"-s --seed", "N", "Default -1: random", seed(s.seed)},
          {"--temp --temperature", "X", "Default 0.8; 0 takes the likeliest token",
           choices.real(&S::temperature, temperature)},
          {"--top-k", "N", "Default 40; 0 is off", choices.whole(&S::top_k, top_k)},
          {"--top-p", "X", "Default 0.95; 1 is off", choices.real(&S::top_p, top_p)},
          {"--min-p", "X", "Default 0.05; 0 is off", choices.real(&S::min_p, min_p)},
          {"--typical --typical-p", "X", "Default 1: off", choices.real(&S::typical_p, typical)},
          {"--top-a", "X", "Default 0: off", choices.real(&S::top_a, top_a)},
          {"--tfs", "X", "Tail-free sampling (default 1: off)",
           choices.real(&S::tail_free, tail_free)},
          {"--top-nsigma --top-n-sigma", "X", "Default -1: off",
           choices.real(&S::top_n_sigma, top_n_sigma)},
          {"--dynatemp-range", "X", "How far the temperature may move (default 0: off)",
           choices.real(&S::dynatemp_range, temperature)},
          {"--dynatemp-exp", "X", "Default 1", choices.real(&S::dynatemp_exponent, temperature)},
          {"--repeat-last-n", "N", "Tokens that the penalties see (default 64; -1 is all)",
           choices.whole(&S::repeat_last_n, penalties, -1)},
          {"--repeat-penalty", "X", "Default 1: off", choices.real(&S::repeat_penalty, penalties)},
          {"--frequency-penalty", "X", "Default 0: off",
           choices.real(&S::frequency_penalty, penalties)},
          {"--presence-penalty", "X", "Default 0: off",
           choices.real(&S::presence_penalty, penalties)},
          {"--dry-multiplier", "X", "Default 0: off", choices.real(&S::dry_multiplier, dry)},
          {"--dry-base", "X", "Default 1.75", choices.real(&S::dry_base, dry)},
          {"--dry-allowed-length", "N", "Default 2", choices.whole(&S::dry_allowed_length, dry)},
          {"--dry-penalty-last-n", "N", "Default -1: all",
           choices.whole(&S::dry_penalty_last_n, dry, -1)},
          {"--dry-sequence-breaker", "TEXT", "Replaces \\n : \" *; repeatable, or none",
           sequence_breaker(s.dry_sequence_breakers)},
          {"--xtc-probability", "X", "Default 0: off", choices.real(&S::xtc_probability, xtc)},
          {"--xtc-threshold", "X", "Default 0.1", choices.real(&S::xtc_threshold, xtc)},
          {"--mirostat", "N", "Version 1 or 2 (default 0: off)",
           choices.whole(&S::mirostat, {}, 0, 2)},
          {"--mirostat-lr", "X", "Its learning rate (default 0.1)", choices.real(&S::mirostat_eta)},
          {"--mirostat-ent", "X", "Its target entropy (default 5)", choices.real(&S::mirostat_tau)},
          {"-l --logit-bias", "ID+X", "Add to a token's logit; ID-inf bans it; repeatable",
           logit_bias(s.logit_bias)},
      }};
}

Request request_for(const Arguments& arguments, const ModelInfo& model) {
  Request request = arguments.request;
  request.sampling = model.sampling.over(std::move(request.sampling));
  for (const SamplingChoice& choose : arguments.sampling_choices) choose(request.sampling);
  return request;
}

}  // namespace suri::cli
