#pragma once

#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <vector>

#include "runtime/device_choice.h"
#include "runtime/placement.h"
#include "suri/options.h"

namespace suri {

/// The back ends that `LoadOptions::device`, and the options for several GPUs, come to.
class OpenDevices {
 public:
  /// Where the choice of GPUs is suri's, it opens only one. Throws if a device is unknown, or is
  /// named and cannot be used.
  explicit OpenDevices(const LoadOptions& options);

  /// If that one GPU `is_enough`, this wakes no other. Otherwise the first other that is enough
  /// alone takes its place, or else all are opened.
  void open_enough(const std::function<bool(const Devices&)>& is_enough);

  /// Comes after any `open_enough`.
  void add_remote(std::unique_ptr<Backend> device);

  Devices get() const;

  int threads;
  /// In the order of `Devices`.
  std::vector<std::unique_ptr<Backend>> backends;
  /// As in `PlanRequest`.
  std::map<const Backend*, double> shares;
  /// The choice was left to suri.
  bool automatic = false;

 private:
  void open_best();
  /// Follows a list of names, `tensor_split` and `main_gpu`. False if they leave the choice open.
  bool open_stated(std::vector<double> stated_shares, bool may_split);

  LoadOptions options_;
  /// The one open GPU, for as long as others may join it.
  std::optional<Card> lone_;
  bool keeps_lone_ = false;
};

}  // namespace suri
