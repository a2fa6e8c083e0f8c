#include "kernels/opencl/program_store.h"

#include <bit>

#include "absl/strings/str_cat.h"

namespace poolserve::opencl {
namespace {

// Traits get their own program once they have been asked for this many elements in all.
constexpr double kDemandWorthACompile = 1 << 22;
// Bounds the counts kept for traits that have none yet.
constexpr size_t kMostEntries = 4096;
constexpr int64_t kMostCachedBytes = 512 << 20;

std::string SpecializingFlags(const Traits& traits, bool narrow) {
  std::string flags = narrow ? "-DSPECIALIZED -DNARROW" : "-DSPECIALIZED";
  const std::pair<const char*, int> values[] = {{"term", traits.term},
                                                {"reducer", traits.reducer},
                                                {"formula", traits.formula},
                                                {"power", traits.power},
                                                {"x_type", traits.x_type},
                                                {"result_type", traits.result_type},
                                                {"rank", traits.rank},
                                                {"lanes", traits.lanes},
                                                {"lane_group", traits.lane_group},
                                                {"extras", traits.extras},
                                                {"cooperates", traits.cooperates},
                                                {"window_rows", traits.window_rows},
                                                {"window_cols", traits.window_cols},
                                                {"row_stride", traits.row_stride}};
  for (const auto& [name, value] : values) absl::StrAppend(&flags, " -DFIXED_", name, "=", value);
  return flags;
}

}  // namespace

ProgramStore::ProgramStore(cl::Context context, cl::Device device, const OpenClOptions& options,
                           std::atomic<int64_t>& compiles)
    : context_(std::move(context)),
      device_(std::move(device)),
      options_(options),
      binaries_(options.cache_root, "programs", kMostCachedBytes, options.log),
      compiles_(compiles) {
  for (const Source source : kSources) general_[source] = Build(source, "");
  compiler_ = std::thread([this] { CompileOrders(); });
}

ProgramStore::~ProgramStore() {
  {
    const std::lock_guard lock(mutex_);
    stopping_ = true;
  }
  changed_.notify_all();
  compiler_.join();
}

CompiledProgram& ProgramStore::Find(const Pass& pass, bool narrow, double cost) {
  if (options_.specialize_at_once) Specialize(pass, narrow);
  const std::lock_guard lock(mutex_);
  const Entry& entry = NoteDemand(pass, narrow, cost);
  return entry.program != nullptr ? *entry.program : *general_.at(pass.source);
}

void ProgramStore::Specialize(const Pass& pass, bool narrow) {
  std::unique_lock lock(mutex_);
  const Entry& entry = NoteDemand(pass, narrow, kDemandWorthACompile);
  if (entry.ordered) changed_.wait(lock, [&] { return entry.settled; });
}

ProgramStore::Entry& ProgramStore::NoteDemand(const Pass& pass, bool narrow, double cost) {
  if (entries_.size() > kMostEntries) {
    std::erase_if(entries_, [](const auto& entry) { return !entry.second.ordered; });
  }
  std::string key(reinterpret_cast<const char*>(&pass.params.traits), sizeof(Traits));
  key += {static_cast<char>(pass.source), static_cast<char>(narrow)};
  Entry& entry = entries_[key];
  entry.demand += cost;
  if (!entry.ordered && entry.demand >= kDemandWorthACompile &&
      orders_made_ < options_.max_specialized_programs) {
    entry.source = pass.source;
    entry.flags = SpecializingFlags(pass.params.traits, narrow);
    entry.ordered = true;
    ++orders_made_;
    orders_.push_back(&entry);
    changed_.notify_all();
  }
  return entry;
}

void ProgramStore::CompileOrders() {
  std::unique_lock lock(mutex_);
  while (true) {
    changed_.wait(lock, [this] { return stopping_ || !orders_.empty(); });
    if (stopping_) return;
    Entry& entry = *orders_.front();
    orders_.pop_front();
    lock.unlock();
    std::unique_ptr<CompiledProgram> program;
    try {
      program = Build(entry.source, entry.flags);
    } catch (const cl::Error& error) {
      options_.log({true, "keeping a general program", entry.flags, Describe(error)});
    }
    lock.lock();
    entry.program = std::move(program);
    entry.settled = true;
    changed_.notify_all();
  }
}

std::unique_ptr<CompiledProgram> ProgramStore::Build(Source source, std::string flags) const {
  flags += " -cl-std=CL1.2 -w";
  // Without this a GPU may give 1.9999999 for the mean of 1, 2 and 3.
  if ((device_.getInfo<CL_DEVICE_SINGLE_FP_CONFIG>() & CL_FP_CORRECTLY_ROUNDED_DIVIDE_SQRT) != 0) {
    flags += " -cl-fp32-correctly-rounded-divide-sqrt";
  }
  const std::string text = SourceText(source);
  const std::string name = device_.getInfo<CL_DEVICE_NAME>();
  const std::string key =
      absl::StrCat(name, "\n", device_.getInfo<CL_DEVICE_VERSION>(), "\n",
                   device_.getInfo<CL_DRIVER_VERSION>(), "\n", flags, "\n", text);
  const auto link = [&](const cl::Program& program) {
    program.build(device_, flags.c_str());
    auto compiled = std::make_unique<CompiledProgram>();
    compiled->kernel = cl::Kernel(program, "Run");
    compiled->max_group_size = static_cast<int>(
        std::bit_floor(compiled->kernel.getWorkGroupInfo<CL_KERNEL_WORK_GROUP_SIZE>(device_)));
    return compiled;
  };

  if (const std::optional<std::string> binary = binaries_.Load(key)) {
    try {
      return link(cl::Program(context_, {device_}, {{binary->begin(), binary->end()}}));
    } catch (const cl::Error& error) {
      options_.log({true, "ignoring a cached program", name, Describe(error)});
    }
  }
  ++compiles_;
  try {
    const cl::Program program(context_, text);
    std::unique_ptr<CompiledProgram> compiled = link(program);
    // Asking for it also makes PoCL generate its machine code now, and not at the first launch.
    const std::vector<unsigned char> binary = program.getInfo<CL_PROGRAM_BINARIES>().at(0);
    binaries_.Store(key, {reinterpret_cast<const char*>(binary.data()), binary.size()});
    return compiled;
  } catch (const cl::BuildError& error) {
    for (const auto& [device, log] : error.getBuildLog()) {
      options_.log({true, "cannot compile a program", name, log});
    }
    throw;
  }
}

}  // namespace poolserve::opencl
