#include "hosts/mpi.h"

#include <array>
#include <cstdint>
#include <vector>

#include "base/error.h"
#include "base/os/process.h"
#include "base/os/shared_library.h"

namespace suri::hosts {
namespace {

using Library = os::SharedLibrary;

/// MPI_THREAD_FUNNELED, and room for the longer MPI_MAX_PROCESSOR_NAME and MPI_MAX_ERROR_STRING.
constexpr int kOneThreadCalls = 1;
constexpr size_t kMostText = 1024;

/// The two ABIs differ in these: MPICH's handles are numbers, and Open MPI's are addresses.
template <class Handle>
struct Constants {
  Handle world;
  Handle byte;
  Handle errors_return;
  uintptr_t status_ignore;
};
constexpr Constants<int> kMpich = {0x44000000, 0x4c00010d, 0x54000001, 1};

template <class Thing>
Thing* symbol(Library& library, const char* name) {
  Thing* address = nullptr;
  if (!library.find(name, address)) fail("the MPI library cannot be used: {}", library.problem());
  return address;
}

template <class Handle>
class LoadedMpi final : public Mpi {
 public:
  LoadedMpi(Library library, Constants<Handle> constants)
      : library_(std::move(library)),
        constants_(constants),
        send_(symbol<Begin>(library_, "MPI_Isend")),
        receive_(symbol<Begin>(library_, "MPI_Irecv")),
        test_(symbol<Test>(library_, "MPI_Test")) {
    int provided = 0;
    call<int*, char***>("MPI_Init_thread", nullptr, nullptr, kOneThreadCalls, &provided);
    call("MPI_Comm_set_errhandler", constants.world, constants.errors_return);
    call("MPI_Comm_rank", constants.world, &rank);
    call("MPI_Comm_size", constants.world, &size);
    std::array<char, kMostText> name{};
    int length = 0;
    call("MPI_Get_processor_name", name.data(), &length);
    host = name.data();
    requests_.resize(size);
  }

  void begin(Way way, int peer, std::span<std::byte> bytes) override {
    check((way == Way::out ? send_ : receive_)(bytes.data(), static_cast<int>(bytes.size()),
                                               constants_.byte, peer, 0, constants_.world,
                                               &request(way, peer)));
  }

  bool is_over(Way way, int peer) override {
    int is_over = 0;
    check(test_(&request(way, peer), &is_over, constants_.status_ignore));
    return is_over != 0;
  }

  void finish() override { call("MPI_Finalize"); }

 private:
  using Begin = int(void* bytes, int count, Handle type, int peer, int tag, Handle communicator,
                    Handle* request);
  using Test = int(Handle* request, int* is_over, uintptr_t status);

  Handle& request(Way way, int peer) { return requests_[peer][static_cast<size_t>(way)]; }

  template <class... Arguments>
  void call(const char* name, Arguments... arguments) {
    check(symbol<int(Arguments...)>(library_, name)(arguments...));
  }

  void check(int code) {
    if (code == 0) return;
    std::array<char, kMostText> text{};
    int length = 0;
    symbol<int(int, char*, int*)>(library_, "MPI_Error_string")(code, text.data(), &length);
    const std::string_view lines = text.data();
    fail("MPI reports \"{}\"", lines.substr(0, lines.find('\n')));
  }

  Library library_;
  Constants<Handle> constants_;
  Begin* send_;
  Begin* receive_;
  Test* test_;
  std::vector<std::array<Handle, 2>> requests_;
};

std::unique_ptr<Mpi> start_open_mpi(Library library) {
  const Constants<char*> constants = {symbol<char>(library, "ompi_mpi_comm_world"),
                                      symbol<char>(library, "ompi_mpi_byte"),
                                      symbol<char>(library, "ompi_mpi_errors_return"), 0};
  return std::make_unique<LoadedMpi<char*>>(std::move(library), constants);
}

std::unique_ptr<Mpi> start_any(bool is_open_mpis_launcher) {
  std::string problems;
  for (const auto name :
       {Library::Name::mpich, Library::Name::debians_mpich, Library::Name::open_mpi}) {
    const bool is_open_mpi = name == Library::Name::open_mpi;
    if (is_open_mpis_launcher && !is_open_mpi) continue;
    Library library(name);
    if (library && is_open_mpi) return start_open_mpi(std::move(library));
    if (library) return std::make_unique<LoadedMpi<int>>(std::move(library), kMpich);
    problems += (problems.empty() ? "" : "; ") + library.problem();
  }
  fail("--mpi needs the library of MPICH or Open MPI, but it cannot be loaded: {}", problems);
}

}  // namespace

std::unique_ptr<Mpi> Mpi::start() {
  const std::optional<std::string> open_mpis = os::environment_variable("OMPI_COMM_WORLD_SIZE");
  const std::optional<std::string> launched =
      open_mpis ? open_mpis : os::environment_variable("PMI_SIZE");
  if (!launched && !os::environment_variable("PMIX_RANK") &&
      !os::environment_variable("PMI_PORT")) {
    fail("--mpi needs a launcher, as in `mpiexec -n 3 suri serve --mpi MODEL`");
  }
  std::unique_ptr<Mpi> mpi = start_any(open_mpis.has_value());
  // A library that does not understand the launcher makes each process a job of its own.
  if (mpi->size == 1 && launched != "1") {
    fail("MPI sees only one rank; the launcher and the MPI library must be from the same MPI");
  }
  return mpi;
}

}  // namespace suri::hosts
