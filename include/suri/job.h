#pragma once

#include <functional>
#include <memory>
#include <string>

#include "suri/options.h"

#pragma GCC visibility push(default)
namespace suri {

/// This process's place among those that `mpiexec` started, which are called ranks. Rank 0 loads a
/// model with `LoadOptions::job`, and the others `work` for it. A process can make one, once.
class Job {
 public:
  /// Loads MPI's library. `on_loss` is called from another thread if a rank stops answering. The
  /// job cannot go on, so it should end the process. If it returns, the model fails every request.
  explicit Job(std::function<void(const std::string& problem)> on_loss);
  Job(const Job&) = delete;
  Job& operator=(const Job&) = delete;
  /// Waits for the other ranks to destroy theirs.
  ~Job();

  int rank() const;
  /// Runs the layers that rank 0 gives this rank, from its own copy of the model, until rank 0
  /// destroys its job. If the model cannot be used, it is rank 0's load that throws.
  void work(const std::string& source, const LoadOptions& options) const;

  struct State;
  State& state() const { return *state_; }

 private:
  std::unique_ptr<State> state_;
};

}  // namespace suri
#pragma GCC visibility pop
