#include "clients/cli/commands.h"

#include <filesystem>
#include <iostream>
#include <set>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "clients/cli/inputs.h"
#include "clients/cli/local.h"
#include "clients/cli/progress_bar.h"
#include "clients/cli/report.h"
#include "clients/cli/step_flags.h"
#include "clients/cpp/client.h"
#include "clients/cpp/load_generator.h"
#include "formats/errors.h"
#include "formats/json.h"
#include "formats/npy.h"
#include "formats/token.h"
#include "kernels/core/status_macros.h"
#include "poolserve/v1/model.pb.h"

namespace poolserve::cli {
namespace {

using client::Client;
using client::Seconds;

absl::StatusOr<Client> Connect(const Arguments& arguments) {
  if (arguments.local) {
    return absl::InvalidArgumentError("this command needs a server; leave out --local");
  }
  client::Options options{.tls = arguments.tls,
                          .ca_file = arguments.ca_file,
                          .cert_file = arguments.cert_file,
                          .key_file = arguments.key_file};
  if (!arguments.token_file.empty()) {
    POOLSERVE_ASSIGN_OR_RETURN(options.token, ReadToken(arguments.token_file));
  }
  if (arguments.timeout_seconds) options.timeout = Seconds(*arguments.timeout_seconds);
  return Client::Create(arguments.server, options);
}

client::UploadProgress ShowUpload(ProgressBar& bar) {
  return [&bar](int64_t sent, int64_t total) {
    bar.Show(static_cast<double>(sent) / static_cast<double>(std::max<int64_t>(total, 1)),
             absl::StrCat(sent >> 20, " of ", total >> 20, " MiB"));
  };
}

bool IsJson(const std::string& steps) {
  std::error_code ignored;
  return (steps.starts_with('[') || steps.starts_with('{')) &&
         !std::filesystem::exists(steps, ignored);
}

// mask=mask.npy beside steps that name no mask would otherwise go unnoticed.
void WarnOfUnused(const std::vector<Input>& inputs, const v1::RunRequest& request) {
  if (request.pipelines().empty()) return;
  std::set<std::string> used = {"x"};
  for (const v1::Pipeline& pipeline : request.pipelines()) {
    for (const v1::Step& step : pipeline.steps()) {
      const v1::Segment& segment = step.segment();
      used.insert(
          {step.mask(), step.weights(), segment.offsets(), segment.spans(), segment.indices()});
    }
  }
  for (const Input& input : inputs) {
    if (used.contains(input.name)) continue;
    std::cerr << "poolctl: warning: no step names the input \"" << input.name << "\"\n";
  }
}

absl::Status AddPipelines(const std::string& json, client::Request& request) {
  if (!absl::StrContains(json, "\"pipelines\"")) {
    POOLSERVE_ASSIGN_OR_RETURN(v1::Pipeline pipeline, ParseSteps(json));
    request.AddPipeline(std::move(pipeline));
    return absl::OkStatus();
  }
  v1::Model model;
  POOLSERVE_RETURN_IF_ERROR(ParseJson(json, model));
  if (!model.inputs().empty() || !model.constants().empty()) {
    return absl::InvalidArgumentError(
        "this is a model; name it with --model, and give its folder to the server's --models");
  }
  for (const v1::Pipeline& pipeline : model.pipelines()) request.AddPipeline(pipeline);
  return absl::OkStatus();
}

void SetPolicy(const Policy& policy, v1::AlgorithmPolicy& message) {
  if (policy.profile) {
    message.set_mode(*policy.profile ? v1::AlgorithmPolicy::PROFILE
                                     : v1::AlgorithmPolicy::HEURISTIC);
  }
  if (policy.reproducible) message.set_reproducible(*policy.reproducible);
  if (policy.max_workspace_bytes) message.set_max_workspace_bytes(*policy.max_workspace_bytes);
  message.set_algorithm(policy.algorithm);
}

absl::StatusOr<client::Request> MakeRequest(const Arguments& arguments,
                                            const std::vector<Input>& inputs) {
  client::Request request;
  request.message().set_device(arguments.device);
  SetPolicy(arguments.policy, *request.message().mutable_policy());
  if (!arguments.step.fn.empty()) {
    const auto* x = std::get_if<HeldTensor>(&inputs.front().source);
    const size_t pooled_axes = x != nullptr && x->view.type.shape.size() == 1 ? 1 : 2;
    v1::Pipeline pipeline;
    pipeline.set_name("y");
    POOLSERVE_ASSIGN_OR_RETURN(*pipeline.add_steps(),
                               StepFromFlags(arguments.command, arguments.step, pooled_axes));
    request.AddPipeline(std::move(pipeline));
  } else if (!arguments.model.empty()) {
    request.message().set_model(arguments.model);
  } else if (IsJson(arguments.steps)) {
    POOLSERVE_RETURN_IF_ERROR(InContext("--steps", AddPipelines(arguments.steps, request)));
  } else if (!arguments.steps.empty()) {
    POOLSERVE_ASSIGN_OR_RETURN(const std::string json, ReadFile(arguments.steps));
    POOLSERVE_RETURN_IF_ERROR(InContext(arguments.steps, AddPipelines(json, request)));
  } else {
    return absl::InvalidArgumentError("say what to compute, with --model NAME or --steps FILE");
  }
  WarnOfUnused(inputs, request.message());
  return request;
}

void AddInput(const Input& input, client::Request& request) {
  std::visit([&](const auto& source) { request.AddInput(input.name, source); }, input.source);
}

absl::StatusOr<client::Request> LoadRequest(const Arguments& arguments) {
  POOLSERVE_ASSIGN_OR_RETURN(const std::vector<Input> inputs, LoadInputs(arguments));
  POOLSERVE_ASSIGN_OR_RETURN(client::Request request, MakeRequest(arguments, inputs));
  for (const Input& input : inputs) AddInput(input, request);
  return request;
}

// Gives the files' names.
absl::StatusOr<std::vector<std::string>> Save(const client::Response& response,
                                              const std::filesystem::path& path) {
  std::error_code error;
  if (response.outputs.size() == 1 && path.has_filename() && !is_directory(path, error)) {
    POOLSERVE_RETURN_IF_ERROR(WriteNpy(path, response.outputs[0].view));
    return std::vector{path.string()};
  }
  if (absl::EndsWithIgnoreCase(path.string(), ".npy")) {
    return absl::InvalidArgumentError(absl::StrCat("there are ", response.outputs.size(),
                                                   " outputs; give -o a folder to save them in"));
  }
  if (create_directories(path, error); error) {
    return absl::InvalidArgumentError(absl::StrCat(path.string(), ": ", error.message()));
  }
  std::vector<std::string> files;
  for (const v1::Tensor& output : response.message.outputs()) {
    if (output.name().find_first_of(std::string_view("/\0", 2)) != std::string::npos) {
      return absl::InvalidArgumentError(
          absl::StrCat("the output \"", output.name(), "\" cannot name a file; rename it"));
    }
    files.push_back(path / (output.name() + ".npy"));
  }
  for (size_t i = 0; i < files.size(); ++i) {
    POOLSERVE_RETURN_IF_ERROR(WriteNpy(files[i], response.outputs[i].view));
  }
  return files;
}

absl::StatusOr<client::Response> Compute(const Arguments& arguments) {
  POOLSERVE_ASSIGN_OR_RETURN(const client::Request request, LoadRequest(arguments));
  if (arguments.local) return RunLocally(request, arguments);
  POOLSERVE_ASSIGN_OR_RETURN(const Client client, Connect(arguments));
  ProgressBar bar;
  return client.Run(request, ShowUpload(bar));
}

absl::Status Run(const Arguments& arguments) {
  POOLSERVE_ASSIGN_OR_RETURN(const client::Response response, Compute(arguments));
  std::vector<std::string> files;
  if (!arguments.output.empty()) {
    POOLSERVE_ASSIGN_OR_RETURN(files, Save(response, arguments.output));
  }
  std::cout << Report(response, files, arguments.json);
  return absl::OkStatus();
}

absl::Status Explain(const Arguments& arguments) {
  POOLSERVE_ASSIGN_OR_RETURN(const client::Request request, LoadRequest(arguments));
  v1::ExplainResponse explanation;
  if (arguments.local) {
    POOLSERVE_ASSIGN_OR_RETURN(explanation, ExplainLocally(request, arguments));
  } else {
    POOLSERVE_ASSIGN_OR_RETURN(const Client client, Connect(arguments));
    POOLSERVE_ASSIGN_OR_RETURN(explanation, client.Explain(request));
  }
  std::cout << Report(explanation, arguments.json);
  return absl::OkStatus();
}

// The profile policy remembers its winners, and an explanation then shows them.
absl::Status Tune(Arguments arguments) {
  if (arguments.local && arguments.cache_root.empty()) {
    return absl::InvalidArgumentError("tune --local needs a --cache-dir to keep its results in");
  }
  arguments.policy.profile = true;
  POOLSERVE_RETURN_IF_ERROR(Compute(arguments).status());
  return Explain(arguments);
}

absl::Status Bench(const Client& client, const Arguments& arguments) {
  const BenchArguments& bench = arguments.bench;
  POOLSERVE_ASSIGN_OR_RETURN(const std::vector<Input> inputs, LoadInputs(arguments));
  POOLSERVE_ASSIGN_OR_RETURN(client::Request request, MakeRequest(arguments, inputs));

  std::vector<client::Resident> residents;
  std::vector<std::unique_ptr<client::SharedMemory>> regions;
  const absl::Cleanup release = [&] {
    for (const auto& resident : residents) client.Delete(resident).IgnoreError();
    for (const auto& region : regions) client.Unregister(*region).IgnoreError();
  };
  ProgressBar bar;
  for (const Input& input : inputs) {
    const auto* tensor = std::get_if<HeldTensor>(&input.source);
    if (tensor != nullptr && bench.resident) {
      // The lifetime frees the tensor if this run is interrupted.
      const Seconds lifetime(bench.warm_up_seconds + bench.duration_seconds + 600);
      POOLSERVE_ASSIGN_OR_RETURN(auto resident, client.Put(*tensor, lifetime, ShowUpload(bar)));
      request.AddInput(input.name, residents.emplace_back(std::move(resident)));
    } else if (tensor != nullptr && bench.shared_memory) {
      const int64_t size = std::max<int64_t>(1, ByteSize(tensor->view.type));
      POOLSERVE_ASSIGN_OR_RETURN(auto region, client::SharedMemory::Create(size, bench.key_prefix));
      Gather(tensor->view.ranges, region->bytes().data());
      POOLSERVE_RETURN_IF_ERROR(client.Register(*region));
      request.AddInput(input.name, tensor->view.type, {region->key()});
      regions.push_back(std::move(region));
    } else {
      AddInput(input, request);
    }
  }

  const client::LoadOptions options{
      .concurrency = bench.concurrency,
      .rate = bench.rate,
      .stream = bench.stream,
      .warm_up = Seconds(bench.warm_up_seconds),
      .duration = Seconds(bench.duration_seconds),
      .progress = [&](double done, int64_t n) { bar.Show(done, absl::StrCat(n, " requests")); }};
  POOLSERVE_ASSIGN_OR_RETURN(const auto report, client::GenerateLoad(client, request, options));
  bar.Erase();
  std::cout << Report(report, arguments.json);
  return report.first_failure;
}

absl::Status Put(const Client& client, const Arguments& arguments) {
  POOLSERVE_ASSIGN_OR_RETURN(const std::vector<Input> inputs, LoadInputs(arguments));
  const auto* tensor = std::get_if<HeldTensor>(&inputs.front().source);
  if (tensor == nullptr) return absl::InvalidArgumentError("put takes a .npy file, not a handle");
  ProgressBar bar;
  POOLSERVE_ASSIGN_OR_RETURN(
      const auto resident,
      client.Put(*tensor, Seconds(arguments.lifetime_seconds), ShowUpload(bar)));
  bar.Erase();
  std::cout << Report("handle", std::string(kHandlePrefix) + resident.handle, arguments.json);
  return absl::OkStatus();
}

absl::Status Delete(const Client& client, const Arguments& arguments) {
  std::string handle = arguments.inputs.front();
  if (handle.starts_with(kHandlePrefix)) handle.erase(0, kHandlePrefix.size());
  POOLSERVE_RETURN_IF_ERROR(client.Delete({handle}));
  std::cout << Report("status", "deleted", arguments.json);
  return absl::OkStatus();
}

absl::Status Info(const Client& client, const Arguments& arguments) {
  POOLSERVE_ASSIGN_OR_RETURN(const v1::GetInfoResponse info, client.Info());
  std::cout << Report(info, arguments.json);
  return absl::OkStatus();
}

absl::Status Health(const Client& client, const Arguments& arguments) {
  POOLSERVE_RETURN_IF_ERROR(client.CheckHealth());
  std::cout << Report("status", "ready", arguments.json);
  return absl::OkStatus();
}

absl::Status OnServer(absl::Status (*command)(const Client&, const Arguments&),
                      const Arguments& arguments) {
  POOLSERVE_ASSIGN_OR_RETURN(const Client client, Connect(arguments));
  return command(client, arguments);
}

}  // namespace

absl::Status Execute(const Arguments& arguments) {
  switch (arguments.command) {
    case Command::kExplain:
      return Explain(arguments);
    case Command::kTune:
      return Tune(arguments);
    case Command::kBench:
      return OnServer(Bench, arguments);
    case Command::kPut:
      return OnServer(Put, arguments);
    case Command::kDelete:
      return OnServer(Delete, arguments);
    case Command::kInfo:
      return OnServer(Info, arguments);
    case Command::kHealth:
      return OnServer(Health, arguments);
    default:
      return Run(arguments);
  }
}

}  // namespace poolserve::cli
