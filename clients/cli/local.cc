#include "clients/cli/local.h"

#include <algorithm>
#include <iostream>
#include <thread>

#include "engine/engine.h"
#include "formats/convert.h"
#include "formats/model.h"
#include "kernels/core/status_macros.h"
#include "kernels/cpu/cpu_backend.h"
#include "kernels/opencl/opencl_backend.h"

namespace poolserve::cli {
namespace {

// The results come after the engine, whose pool their buffers return to.
struct LocalRun {
  Models models;
  std::unique_ptr<Engine> engine;
  Request request;
  Response response;
};

void PrintWarning(const LogLine& line) {
  if (!line.is_warning) return;
  std::cerr << "poolctl: " << line.event << ": " << line.subject << ": " << line.detail << "\n";
}

absl::StatusOr<std::shared_ptr<LocalRun>> Prepare(const client::Request& request,
                                                  const Arguments& arguments, bool explaining) {
  const v1::RunRequest& message = request.message();
  auto run = std::make_shared<LocalRun>();
  POOLSERVE_ASSIGN_OR_RETURN(run->request.placement, PlacementFromProto(message));
  for (int i = 0; i < message.inputs_size(); ++i) {
    if (message.inputs(i).has_handle()) {
      return absl::InvalidArgumentError("--local has no resident tensors; name a .npy file");
    }
    run->request.inputs.push_back({message.inputs(i).name(), request.payloads()[i].view});
  }
  if (message.model().empty()) {
    POOLSERVE_ASSIGN_OR_RETURN(run->request.program, ProgramFromProto(message.pipelines()));
  } else {
    if (!arguments.models.empty()) {
      POOLSERVE_ASSIGN_OR_RETURN(run->models, LoadModels(arguments.models));
    }
    POOLSERVE_ASSIGN_OR_RETURN(const Model* model, FindModel(run->models, message.model()));
    for (const NamedType& declared : model->inputs()) {
      const bool given = std::ranges::count(run->request.inputs, declared.name, &Input::name) > 0;
      if (explaining && !given) run->request.inputs.push_back({declared.name, {declared.type}});
    }
    POOLSERVE_RETURN_IF_ERROR(model->Bind(run->request.inputs));
    run->request.program = model->program();
  }

  // The limits protect a server from its callers. Here they are one and the same.
  constexpr int64_t kNoLimit = int64_t{1} << 60;
  const EngineOptions options{
      .threads = static_cast<int>(std::max(1U, std::thread::hardware_concurrency())),
      .limits = {kNoLimit, kNoLimit, kNoLimit, kNoLimit, kNoLimit},
      .cache_root = arguments.cache_root,
      .log = PrintWarning};
  std::vector<std::unique_ptr<Backend>> backends;
  // For one request, "auto" would spend longer opening a device than it could gain.
  if (message.device().starts_with("opencl")) {
    backends = MakeOpenClBackends({arguments.cache_root, PrintWarning});
  }
  POOLSERVE_ASSIGN_OR_RETURN(*backends.emplace(backends.begin()), MakeCpuBackend());
  run->engine = std::make_unique<Engine>(options, std::move(backends));
  return run;
}

}  // namespace

absl::StatusOr<client::Response> RunLocally(const client::Request& request,
                                            const Arguments& arguments) {
  POOLSERVE_ASSIGN_OR_RETURN(const auto run, Prepare(request, arguments, /*explaining=*/false));
  POOLSERVE_ASSIGN_OR_RETURN(run->response, run->engine->Run(run->request));
  using Seconds = std::chrono::duration<double>;
  client::Response response;
  response.message.set_device(run->response.device);
  response.message.set_batch_size(run->response.batch_size);
  response.message.set_queue_seconds(Seconds(run->response.queue_time).count());
  response.message.set_compute_seconds(Seconds(run->response.compute_time).count());
  for (const Output& output : run->response.outputs) {
    response.message.add_outputs()->set_name(output.name);
    response.outputs.push_back({{output.type, {output.data}}, run});
  }
  return response;
}

absl::StatusOr<v1::ExplainResponse> ExplainLocally(const client::Request& request,
                                                   const Arguments& arguments) {
  POOLSERVE_ASSIGN_OR_RETURN(const auto run, Prepare(request, arguments, /*explaining=*/true));
  POOLSERVE_ASSIGN_OR_RETURN(const Explanation explanation, run->engine->Explain(run->request));
  return ExplanationToProto(explanation);
}

}  // namespace poolserve::cli
