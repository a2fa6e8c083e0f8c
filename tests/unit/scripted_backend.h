// A backend whose algorithms take stated times on a fake clock. It computes on the CPU.

#ifndef POOLSERVE_TESTS_UNIT_SCRIPTED_BACKEND_H_
#define POOLSERVE_TESTS_UNIT_SCRIPTED_BACKEND_H_

#include <atomic>
#include <functional>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "tests/unit/observed_engine.h"

namespace poolserve::test {

struct Script {
  std::string name;
  double nanoseconds_per_element = 1;
  int64_t workspace_bytes = 0;
  std::string drawback;
  std::string refusal;
  double variant_nanoseconds = 0;  // Above 0, it has a variant called "narrow".
};

class ScriptedBackend : public Backend {
 public:
  ScriptedBackend(std::string name, Kind kind, const std::vector<Script>& scripts,
                  std::atomic<int64_t>& nanoseconds)
      : name_(std::move(name)), kind_(kind), nanoseconds_(nanoseconds) {
    for (const Script& script : scripts) {
      algorithms_.push_back(
          {script.name, [script](const Op& op) -> absl::StatusOr<std::unique_ptr<const Kernel>> {
             if (!script.refusal.empty()) return absl::FailedPreconditionError(script.refusal);
             double elements = 1;
             for (const Axis& axis : op.axes) elements *= static_cast<double>(axis.size);
             return std::make_unique<ScriptedKernel>(script, elements);
           }});
    }
  }

  const std::string& name() const override { return name_; }
  std::string description() const override { return model; }
  Kind kind() const override { return kind_; }
  std::span<const Algorithm> algorithms() const override { return algorithms_; }
  double max_batch_cost() const override { return 0; }

  std::unique_ptr<Execution> Start(std::span<Job* const> jobs, BufferPool& pool, int) override {
    Job& job = *jobs[0];
    ++runs;
    if (absl::Status status = before_run(); !status.ok()) job.Fail(std::move(status));
    if (job.failed()) return nullptr;
    double taken = nanoseconds_per_request;
    for (const auto& kernel : job.kernels) {
      const Script& script = static_cast<const ScriptedKernel&>(*kernel).script;
      taken += script.nanoseconds_per_element * kernel->cost();
      last_algorithm = script.name;
    }
    if (job.owners[0]->expired()) {
      taken += nanoseconds_per_byte * static_cast<double>(ByteSize(job.inputs[0]->type));
    }
    nanoseconds_ += static_cast<int64_t>(taken);
    Compute(job, pool);
    return nullptr;
  }

  std::string model = "model A";
  double nanoseconds_per_request = 0;
  double nanoseconds_per_byte = 0;
  std::function<absl::Status()> before_run = absl::OkStatus;
  std::atomic<int> runs = 0;
  std::string last_algorithm;

 private:
  struct ScriptedKernel : Kernel {
    ScriptedKernel(Script given, double count) : script(std::move(given)), elements(count) {}
    int64_t workspace_bytes() const override { return script.workspace_bytes; }
    double cost() const override { return elements; }
    std::string drawback() const override { return script.drawback; }
    std::vector<Variant> Variants() const override {
      std::vector<Variant> variants;
      if (script.variant_nanoseconds == 0) return variants;
      const Script narrow{script.name + "/narrow", script.variant_nanoseconds};
      variants.push_back({"narrow", std::make_unique<ScriptedKernel>(narrow, elements)});
      return variants;
    }

    Script script;
    double elements;
  };

  void Compute(Job& job, BufferPool& pool) {
    std::vector<std::unique_ptr<const Kernel>> kernels;
    for (const Op& op : job.plan->ops) {
      kernels.push_back(cpu_->algorithms().back().prepare(op).value());
    }
    job.kernels = kernels;
    const auto execution = cpu_->Start(std::array{&job}, pool, 1);
    while (const int64_t tiles = execution->NextStage()) {
      for (int64_t tile = 0; tile < tiles; ++tile) execution->RunTile(tile);
    }
  }

  const std::string name_;
  const Kind kind_;
  std::atomic<int64_t>& nanoseconds_;
  std::vector<Algorithm> algorithms_;
  const std::unique_ptr<Backend> cpu_ = MakeCpuBackend().value();
};

}  // namespace poolserve::test

#endif  // POOLSERVE_TESTS_UNIT_SCRIPTED_BACKEND_H_
