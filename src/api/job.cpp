// How the ranks of a job agree on a model. Rank 0 sends each an invitation. The rank builds the
// program from its own files, proves that it is the same, and offers its devices. Each device then
// has a channel, and a thread that serves it.

#include "suri/job.h"

#include <algorithm>
#include <atomic>
#include <future>
#include <list>
#include <mutex>

#include "api/gpu_choices.h"
#include "api/program_digest.h"
#include "api/ranks.h"
#include "api/setup.h"
#include "api/source.h"
#include "api/speculation.h"
#include "base/os/machine.h"
#include "base/thread_pool.h"
#include "hosts/device_server.h"
#include "hosts/remote_device.h"
#include "runtime/vetting.h"

namespace suri {

struct Job::State {
  hosts::Links links;
  /// Held from an invitation until its replies have come. It guards the rest too.
  std::mutex mutex;
  int next_channel = 1;
  /// Of the contents of files, by `WatchedFile::version`.
  std::map<std::array<uint64_t, 5>, std::string> digests;
};

namespace {

constexpr int kInvitations = 0;  // the channel

/// After `build_digest`. Front ends choose the first two, and a program can depend on them.
struct Invitation {
  int context = 0;
  int draft_tokens = 0;
  /// The ranks on the host, which share its cores and memory.
  int neighbours = 1;
  int first_channel = 0;
};

int neighbours_of(const hosts::Links& links, int rank) {
  int count = 0;
  for (int other = 0; other < links.size(); ++other) {
    count += links.host(other) == links.host(rank) ? 1 : 0;
  }
  return count;
}

int threads_beside(int neighbours, int stated) {
  return stated > 0 ? stated : std::max(1, os::usable_cores() / neighbours);
}

/// It reads through small buffers, so that a rank holds no more of the file than its share.
std::string digest_of(const WatchedFile& file, int threads) {
  constexpr size_t kBlockBytes = size_t{1} << 20;
  std::vector<std::string> blocks(ceil_div(file.size(), kBlockBytes));
  ThreadPool(threads).for_ranges(std::ssize(blocks), 1, [&](int64_t begin, int64_t end, int) {
    std::string block;
    for (int64_t index = begin; index < end; ++index) {
      const size_t offset = index * kBlockBytes;
      block.resize(std::min(kBlockBytes, file.size() - offset));
      file.file().read_at(offset, block);
      blocks[index] = os::sha256(block);
    }
  });
  file.check_unchanged();
  return os::sha256(hosts::Writer()(blocks).bytes);
}

/// What two ranks compare.
struct Proof {
  Proof() = default;
  Proof(Job::State& job, const Program& program, int threads) {
    std::vector<const WatchedFile*> seen;
    for (const Weight& weight : program.weights) {
      const WatchedFile* file = weight.file ? weight.file->file() : nullptr;
      if (file == nullptr || std::ranges::count(seen, file) > 0) continue;
      seen.push_back(file);
      if (!job.digests.contains(file->version())) {
        job.digests.emplace(file->version(), digest_of(*file, threads));
      }
      paths.push_back(os::to_text(file->path()));
      contents.push_back(job.digests.at(file->version()));
    }
    ProgramDigest digest(ProgramDigest::Files::by_place_alone);
    digest.add(program, program.lent);
    structure = digest.digest();
  }

  void check_against(const Proof& own, const std::string& rank) const {
    for (size_t i = 0; i < std::min(contents.size(), own.contents.size()); ++i) {
      if (contents[i] == own.contents[i]) continue;
      fail("{}: its copy of the model, {}, differs from rank 0's, {}", rank, paths[i],
           own.paths[i]);
    }
    if (structure != own.structure || contents != own.contents) {
      fail("{} computes the model differently; give every rank the same flags and adapters", rank);
    }
  }

  std::vector<std::string> paths;
  std::vector<std::string> contents;
  Sha256 structure{};
};

/// The other ranks' side.
class Worker {
 public:
  Worker(Job::State& job, const std::string& source, const LoadOptions& options)
      : job_(job), source_(source), options_(options) {}

  void accept(hosts::Reader request, hosts::Writer& reply) {
    if (request.next<std::string>() != build_digest()) fail("it has another build of suri");
    const auto invitation = request.next<Invitation>();
    std::erase_if(servers_, [](const Server& server) { return server.has_ended.load(); });
    LoadOptions options = options_;
    options.job = nullptr;
    options.context = invitation.context;
    options.draft_tokens = invitation.draft_tokens;
    options.threads = threads_beside(invitation.neighbours, options.threads);
    const Gguf file = open_model_to_load(source_, options);
    const auto setup = std::make_shared<Setup>(file, options);
    add_guessing(*setup, file, options);
    const Program& program = setup->network.program;
    const Proof proof(job_, program, options.threads);

    // A GPU without memory of its own stands for the CPU, so that the two have one budget.
    Devices offered = setup->devices().get();
    if (std::ranges::any_of(gpus_of(offered), &Backend::uses_system_memory)) {
      offered.erase(offered.begin());
    }
    std::vector<hosts::Offer> offers;
    for (const Backend* device : offered) {
      hosts::Offer& offer = offers.emplace_back(hosts::Offer::of(*device, program));
      offer.threads = options.threads;
      offer.limit = device->is_gpu() ? options.vram_limit : 0;
      if (!device->uses_system_memory()) continue;
      offer.free_bytes /= invitation.neighbours;
      if (offer.limit == 0 || options.ram_limit - 1 < offer.limit) offer.limit = options.ram_limit;
    }
    reply(proof.paths, proof.contents, proof.structure, setup->devices().automatic, offers);
    for (int i = 0; i < std::ssize(offered); ++i) {
      serve(*offered[i], invitation.first_channel + i, setup);
    }
  }

 private:
  struct Server {
    /// The last of a model's servers to end frees it.
    std::shared_ptr<const Setup> setup;
    std::atomic<bool> has_ended = false;
    os::Thread thread;
  };

  void serve(Backend& device, int channel, std::shared_ptr<const Setup> setup) {
    Server& server = servers_.emplace_back();
    server.setup = std::move(setup);
    server.thread = os::Thread([this, &server, &device, channel] {
      const Network& network = server.setup->network;
      const auto verify = [&](const Cut& cut) {
        vet_gpus(network.program, {{&device, cut}}, server.setup->devices().get(), network.causal,
                 verdicts_on_gpus(options_));
      };
      hosts::serve_device(job_.links, channel, {device, network.program, loading_, verify, [&] {
                                                  server.setup.reset();
                                                }});
      server.has_ended = true;
    });
  }

  Job::State& job_;
  const std::string& source_;
  const LoadOptions& options_;
  std::mutex loading_;
  std::list<Server> servers_;
};

/// Adds the devices that a rank offers, and gives its proof.
Proof take_offers(hosts::Links& links, int rank, int first_channel, hosts::Reader reply,
                  OpenDevices& devices, PlanRequest::Ranks& ranks) {
  Proof proof;
  reply(proof.paths, proof.contents, proof.structure);
  devices.automatic &= reply.next<bool>();
  int channel = first_channel;
  for (const hosts::Offer& offer : reply.next<std::vector<hosts::Offer>>()) {
    std::unique_ptr<Backend> device = hosts::make_remote_device(links, rank, channel++, offer);
    ranks.remote[device.get()] = {offer.limit, offer.threads};
    devices.add_remote(std::move(device));
  }
  return proof;
}

}  // namespace

Job::Job(std::function<void(const std::string& problem)> on_loss)
    : state_(new State{hosts::Links(hosts::Mpi::start, std::move(on_loss))}) {}
Job::~Job() = default;

int Job::rank() const { return state_->links.rank(); }

void Job::work(const std::string& source, const LoadOptions& options) const {
  if (rank() == 0) fail("rank 0 of a job loads the model, and only the others work for it");
  hosts::Links& links = state_->links;
  Worker worker(*state_, source, options);
  while (std::optional<std::string> request = links.receive(0, kInvitations)) {
    links.send(0, kInvitations, hosts::reply_from([&](hosts::Writer& reply) {
                 worker.accept(hosts::Reader(std::move(*request)), reply);
               }));
  }
}

LoadOptions options_in_job(LoadOptions options) {
  if (options.job == nullptr) return options;
  if (options.job->rank() != 0) fail("only rank 0 of a job can load a model");
  if (!options.tensor_split.empty()) {
    fail("-ts cannot be used with --mpi; limit a rank's share with --ram-limit or --vram-limit");
  }
  if (options.cpu_expert_layers != 0) {
    fail("--cpu-moe, --n-cpu-moe and -ot cannot be used with --mpi, where ranks take whole layers");
  }
  options.threads = threads_beside(neighbours_of(options.job->state().links, 0), options.threads);
  return options;
}

PlanRequest::Ranks join_ranks(const Program& program, const LoadOptions& options,
                              OpenDevices& devices) {
  // Far more than a host has devices.
  constexpr int kChannelsInInvitation = 256;
  Job::State& job = options.job->state();
  hosts::Links& links = job.links;
  const std::lock_guard lock(job.mutex);
  const int first_channel =
      std::exchange(job.next_channel, job.next_channel + kChannelsInInvitation);
  std::vector<hosts::Line> lines;
  for (int rank = 1; rank < links.size(); ++rank) {
    lines.emplace_back(links, rank, kInvitations)
        .post(build_digest(), Invitation{options.context, options.draft_tokens,
                                         neighbours_of(links, rank), first_channel});
  }
  PlanRequest::Ranks ranks{.threads = devices.threads, .neighbours = neighbours_of(links, 0)};
  if (lines.empty()) return ranks;
  const std::shared_future<Proof> own =
      std::async(std::launch::async, [&] { return Proof(job, program, devices.threads); });
  // Every reply is taken, whatever fails, so that each rank's devices are closed again.
  std::exception_ptr first_error;
  for (int rank = 1; rank < links.size(); ++rank) {
    try {
      take_offers(links, rank, first_channel, lines[rank - 1].reply(false), devices, ranks)
          .check_against(own.get(), links.name(rank));
    } catch (const Error&) {
      if (!first_error) first_error = std::current_exception();
    }
  }
  if (first_error) std::rethrow_exception(first_error);
  return ranks;
}

}  // namespace suri
