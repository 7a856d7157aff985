#pragma once

#include <memory>
#include <string>
#include <vector>

#include "hosts/line.h"

namespace suri::hosts {

/// What a rank tells rank 0 of one of its devices.
struct Offer {
  static Offer of(const Backend& device, const Program& program);

  std::string name;
  std::string identity;
  uint64_t free_bytes = 0;
  bool is_gpu = false;
  double row_cost = 0;
  /// For each instruction, whether it can run that.
  std::vector<uint8_t> supported;
  /// The rank's own `ram_limit` or `vram_limit`, and its threads.
  uint64_t limit = 0;
  int threads = 0;
};

template <class Archive, class Thing>
requires std::is_same_v<std::remove_const_t<Thing>, Offer>
void carry(Archive& archive, Thing& offer) {
  auto& [name, identity, free_bytes, is_gpu, row_cost, supported, limit, threads] = offer;
  archive(name, identity, free_bytes, is_gpu, row_cost, supported, limit, threads);
}

/// Stands on rank 0 for a device that `serve_device` has at the other end of a channel. It runs
/// only the program that the offer was made for.
std::unique_ptr<Backend> make_remote_device(Links& links, int rank, int channel, Offer offer);

}  // namespace suri::hosts
