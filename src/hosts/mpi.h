#pragma once

#include <cstddef>
#include <memory>
#include <span>
#include <string>

namespace suri::hosts {

/// The little that suri needs of MPI, from the library that belongs to the launcher: Open MPI, or
/// any with MPICH's ABI. Only the thread that started it may use it. Nothing here waits for another
/// rank but `start` and `finish`, and whatever fails throws.
class Mpi {
 public:
  enum class Way { in, out };

  /// Once in a process.
  static std::unique_ptr<Mpi> start();
  virtual ~Mpi() = default;

  /// One transfer each way may be under way with a peer. A message may be shorter than the `bytes`
  /// that receive it.
  virtual void begin(Way way, int peer, std::span<std::byte> bytes) = 0;
  virtual bool is_over(Way way, int peer) = 0;
  /// Every rank calls it, with no transfer under way.
  virtual void finish() = 0;

  int rank = 0;
  int size = 0;
  std::string host;
};

}  // namespace suri::hosts
