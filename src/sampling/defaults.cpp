#include "suri/sampling.h"

namespace suri {

SamplingOptions SamplingDefaults::over(SamplingOptions usual) const {
  const auto take = [](const auto& stated, auto& setting) {
    if (stated) setting = *stated;
  };
  take(temperature, usual.temperature);
  take(top_k, usual.top_k);
  take(top_p, usual.top_p);
  take(min_p, usual.min_p);
  take(repeat_last_n, usual.repeat_last_n);
  take(repeat_penalty, usual.repeat_penalty);
  take(xtc_probability, usual.xtc_probability);
  take(xtc_threshold, usual.xtc_threshold);
  take(mirostat, usual.mirostat);
  take(mirostat_tau, usual.mirostat_tau);
  take(mirostat_eta, usual.mirostat_eta);
  take(order, usual.order);
  return usual;
}

}  // namespace suri
