#include "backends/opencl/context.h"

#include <algorithm>
#include <functional>

#include "base/error.h"
#include "base/stopwatch.h"

namespace suri::opencl {
namespace {

// Defines `kProductSource` and `kOtherSource`, from the files in kernels/.
#include "opencl_sources.inc"

constexpr intptr_t kContextPlatform = 0x1084;
constexpr uint64_t kReadAndWrite = 1;
constexpr uint32_t kBuildLog = 0x1183;
constexpr int32_t kAbsentOffset = -1;
/// Some drivers start nothing until the queue is flushed.
constexpr double kMostUnsentWork = 1e8;

Device usable_device(int index) {
  const std::vector<Device> devices = list_devices();
  if (devices.empty()) fail("OpenCL finds no device; install the OpenCL driver for your GPU");
  if (index < 0 || index >= std::ssize(devices)) {
    fail("there is no device opencl:{}; the last is opencl:{}", index, devices.size() - 1);
  }
  const GpuInfo& info = devices[index].info;
  if (!info.problem.empty()) {
    fail("cannot use opencl:{} ({}): {}", index, info.description, info.problem);
  }
  return devices[index];
}

/// OpenCL 1.2 cannot record, so this saves only the encoding.
class Replay final : public gpu::Recording {
 public:
  Replay(Context& context, gpu::Launches launches)
      : context_(context), launches_(std::move(launches)) {}

  void replay() override { context_.launch(launches_); }

 private:
  Context& context_;
  gpu::Launches launches_;
};

}  // namespace

/// Kernels cannot reach the host's memory. If one writes there, it gets a twin on the device, which
/// is then copied back.
class Context::Buffer final : public gpu::Buffer {
 public:
  Buffer(Context& context, uint64_t bytes, gpu::Memory memory, std::string_view what)
      : context_(context), bytes_(bytes), on_device_(nullptr, context.calls.release_mem_object) {
    if (memory == gpu::Memory::host) {
      on_host_ = std::make_unique_for_overwrite<std::byte[]>(bytes);
    } else {
      handle(what);
    }
  }
  ~Buffer() override {
    if (on_device_) context_.taken_bytes_ -= bytes_;
  }

  gpu::Range range() const override {
    return {const_cast<Buffer*>(this), 0, bytes_, on_host_.get()};
  }

  Handle handle(std::string_view what) {
    if (!on_device_) {
      on_device_ = context_.make_buffer(bytes_, what);
      context_.taken_bytes_ += bytes_;
    }
    return on_device_.get();
  }

 private:
  Context& context_;
  uint64_t bytes_;
  Owned on_device_;
  std::unique_ptr<std::byte[]> on_host_;
};

class Context::CopyQueue final : public gpu::CopyQueue {
 public:
  explicit CopyQueue(Context& context)
      : context_(context), queue_(nullptr, context.calls.release_command_queue) {
    Status status = 0;
    queue_.reset(context.calls.create_command_queue(context.context_.get(), context.device.handle,
                                                    0, &status));
    check(status, "make a queue for copies");
  }

  void start(gpu::Range source, gpu::Range target) override {
    check(context_.calls.enqueue_write_buffer(queue_.get(), context_.buffer_of(target), 0,
                                              target.offset, source.bytes, source.data, 0, nullptr,
                                              nullptr),
          "copy to the GPU");
    check(context_.calls.flush(queue_.get()), "copy to the GPU");
  }
  void wait() override { check(context_.calls.finish(queue_.get()), "copy to the GPU"); }

 private:
  Context& context_;
  Owned queue_;
};

Context::Context(int index) : device(usable_device(index)), index_(index) {
  const std::string action = "open " + name();
  const intptr_t properties[] = {kContextPlatform, reinterpret_cast<intptr_t>(device.platform), 0};
  Status status = 0;
  context_.reset(calls.create_context(properties, 1, &device.handle, nullptr, nullptr, &status));
  check(status, action);
  queue_.reset(calls.create_command_queue(context_.get(), device.handle, 0, &status));
  check(status, action);
  stand_in_ = make_buffer(sizeof(int), "a start");
}

std::string Context::name() const {
  return format("opencl:{} ({})", index_, device.info.description);
}

uint32_t Context::version() const {
  return static_cast<uint32_t>(std::hash<std::string>()(device.driver_version));
}

Owned Context::make_buffer(uint64_t bytes, std::string_view what) {
  Status status = 0;
  Owned buffer(calls.create_buffer(context_.get(), kReadAndWrite, bytes, nullptr, &status),
               calls.release_mem_object);
  // Many drivers take the memory only when it is first used, which would be in a step.
  const char zero = 0;
  if (status == 0) {
    status =
        calls.enqueue_write_buffer(queue_.get(), buffer.get(), 1, 0, 1, &zero, 0, nullptr, nullptr);
  }
  check(status, format("take {} for {}", format_bytes(bytes), what));
  return buffer;
}

std::unique_ptr<gpu::Buffer> Context::allocate(uint64_t bytes, gpu::Memory memory,
                                               std::string_view what) {
  return std::make_unique<Buffer>(*this, bytes, memory, what);
}

Handle Context::buffer_of(const gpu::Range& range) {
  if (range.buffer == nullptr) return stand_in_.get();
  return static_cast<Buffer*>(range.buffer)->handle("a step's results");
}

void Context::copy(gpu::Range source, gpu::Range target) {
  if (source.bytes == 0) return;
  Status status = 0;
  if (source.data != nullptr) {
    status = calls.enqueue_write_buffer(queue_.get(), buffer_of(target), 0, target.offset,
                                        source.bytes, source.data, 0, nullptr, nullptr);
  } else if (target.data != nullptr) {
    status = calls.enqueue_read_buffer(queue_.get(), buffer_of(source), 0, source.offset,
                                       source.bytes, target.data, 0, nullptr, nullptr);
  } else {
    status =
        calls.enqueue_copy_buffer(queue_.get(), buffer_of(source), buffer_of(target), source.offset,
                                  target.offset, source.bytes, 0, nullptr, nullptr);
  }
  check_queued(status, "copy to or from the GPU");
}

std::unique_ptr<gpu::CopyQueue> Context::open_copy_queue() {
  return std::make_unique<CopyQueue>(*this);
}

Owned Context::build(const gpu::Settings& settings) {
  const char* source = settings.contains("FAMILY") ? kProductSource : kOtherSource;
  Status status = 0;
  Owned program(calls.create_program_with_source(context_.get(), 1, &source, nullptr, &status),
                calls.release_program);
  check(status, "compile the kernels");
  // Without -w, some compilers print their warnings among a reply's text.
  std::string options = format("-cl-std=CL1.2 -w -DTHREADS={}", device.limits.threads);
  for (const auto& [macro, value] : settings) options += format(" -D{}={}", macro, value);
  status = calls.build_program(program.get(), 1, &device.handle, options.c_str(), nullptr, nullptr);
  if (status == 0) return program;
  const std::string log = text_from([&](size_t room, void* text, size_t* size) {
    return calls.get_program_build_info(program.get(), device.handle, kBuildLog, room, text, size);
  });
  fail("{} cannot compile the kernels (OpenCL error {}): {}", name(), status, log.substr(0, 2000));
}

void Context::compile(const gpu::Launches& launches) {
  for (const gpu::Launch& launch : launches) {
    const gpu::Kernel& wanted = launch.kernel;
    if (kernels_.contains(wanted)) continue;
    if (!programs_.contains(wanted.settings)) {
      programs_.emplace(wanted.settings, build(wanted.settings));
    }
    const std::string name(wanted.name);
    Status status = 0;
    Owned kernel(calls.create_kernel(programs_.at(wanted.settings).get(), name.c_str(), &status),
                 calls.release_kernel);
    check(status, "compile the kernel " + name);
    kernels_.emplace(wanted, std::move(kernel));
  }
}

void Context::bind(Handle kernel, const gpu::Launch& launch) {
  uint32_t next = 0;
  const auto pass = [&](size_t size, const void* value) {
    check_queued(calls.set_kernel_arg(kernel, next++, size, value), "give a kernel its arguments");
  };
  for (const std::vector<gpu::Range>* ranges : {&launch.reads, &launch.writes}) {
    for (const gpu::Range& range : *ranges) {
      Handle buffer = buffer_of(range);
      const int32_t offset =
          range.buffer != nullptr ? static_cast<int32_t>(range.offset) : kAbsentOffset;
      pass(sizeof(Handle), &buffer);
      pass(sizeof offset, &offset);
    }
  }
  pass(sizeof(gpu::Word) * launch.parameters.size(), launch.parameters.data());
  if (launch.shared_bytes > 0) pass(launch.shared_bytes, nullptr);
}

void Context::enqueue(const gpu::Launch& launch) {
  Handle kernel = kernels_.at(launch.kernel).get();
  bind(kernel, launch);
  const size_t threads = device.limits.threads;
  const size_t height = launch.grid[1];
  const double line_work = launch.group_work * launch.grid[0] * launch.grid[2];
  const auto most_lines = static_cast<size_t>(
      std::clamp(device.limits.launch_work / line_work, 1.0, static_cast<double>(height)));
  for (size_t first = 0; first < height; first += most_lines) {
    const size_t offset[] = {0, first, 0};
    const size_t grid[] = {threads * launch.grid[0], std::min(most_lines, height - first),
                           static_cast<size_t>(launch.grid[2])};
    const size_t group[] = {threads, 1, 1};
    const Status status = calls.enqueue_nd_range_kernel(queue_.get(), kernel, 3, offset, grid,
                                                        group, 0, nullptr, nullptr);
    if (status != 0) check_queued(status, format("run the kernel {}", launch.kernel.name));
    unsent_work_ += line_work * static_cast<double>(grid[1]);
    if (unsent_work_ < kMostUnsentWork) continue;
    check_queued(calls.flush(queue_.get()), "start a step");
    unsent_work_ = 0;
  }
  for (const gpu::Range& written : launch.writes) {
    if (written.data != nullptr) copy({written.buffer, written.offset, written.bytes}, written);
  }
}

void Context::launch(const gpu::Launches& launches) {
  for (const gpu::Launch& launch : launches) enqueue(launch);
  check_queued(calls.flush(queue_.get()), "start a step");
  unsent_work_ = 0;
}

std::unique_ptr<gpu::Recording> Context::record(const gpu::Launches& launches) {
  return std::make_unique<Replay>(*this, launches);
}

void Context::time(std::span<const gpu::Launches> lists, std::span<double> seconds) {
  wait();
  Stopwatch watch;
  for (size_t i = 0; i < lists.size(); ++i) {
    launch(lists[i]);
    wait();
    seconds[i] = watch.lap();
  }
}

void Context::wait() {
  const Status status = calls.finish(queue_.get());
  check_queued(failure_ != 0 ? failure_ : status, "finish a step");
}

void Context::check_queued(Status status, std::string_view action) {
  if (failure_ == 0) failure_ = status;
  check(status, action);
}

}  // namespace suri::opencl
