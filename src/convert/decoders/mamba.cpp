#include "convert/decoders/mamba.h"

namespace suri {

void MambaLayer::describe(const Config& config, const ModelKeys& keys) const {
  if (inner % heads != 0) config.reject("mamba_n_heads", "should divide the layer's channels");
  if (heads % groups != 0) {
    config.reject(config.either("mamba_n_groups", "n_groups"), "should divide the Mamba heads");
  }
  // A bare Infinity reads as null, and transformers 5 wraps it.
  const std::string_view limit = config.either("mamba_dt_limit", "time_step_limit");
  if (config.has(limit) && !config.holds(limit, "[0, null]") &&
      !config.holds(limit, R"([0, {"__float__": "Infinity"}])")) {
    config.reject(limit, "should be from 0 to infinity");
  }
  keys.count("ssm.conv_kernel", taps);
  keys.count("ssm.state_size", state);
  keys.count("ssm.group_count", groups);
  keys.count("ssm.inner_size", inner);
  keys.count("ssm.time_step_rank", heads);
}

void MambaLayer::take(const std::string& module, int64_t width, Checkpoint& checkpoint,
                      DecoderWeights& weights) const {
  const int64_t channels = inner + 2 * groups * state;
  checkpoint.weight(module + ".in_proj", "ssm_in", {inner + channels + heads, width});
  weights.convolution(module + ".conv1d", "ssm_conv1d", channels, taps);
  if (checkpoint.has(module + ".conv1d.bias")) {
    checkpoint.bias(module + ".conv1d", "ssm_conv1d", channels);
  }
  checkpoint.move(module + ".dt_bias", "ssm_dt.bias", {heads});
  SourceWeight& decay = checkpoint.move(module + ".A_log", "ssm_a", {heads});
  decay.shape = {heads, 1};
  decay.is_log_of_negative = true;
  checkpoint.move(module + ".D", "ssm_d", {heads}).shape = {heads, 1};
  checkpoint.weight(module + ".norm", "ssm_norm", {inner}).shape = {groups, inner / groups};
  checkpoint.weight(module + ".out_proj", "ssm_out", {width, inner});
}

}  // namespace suri
