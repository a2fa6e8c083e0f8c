#include "clients/cli/arguments.h"

#include <CLI/CLI.hpp>
#include <iostream>
#include <map>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "formats/flags.h"
#include "formats/policy_flags.h"
#include "kernels/core/fn.h"

namespace poolserve::cli {
namespace {

constexpr int kUsageError = 2;

const std::map<std::string, std::vector<int64_t>>& SpatialAxes() {
  static const std::map<std::string, std::vector<int64_t>> axes = {
      {"NCL", {-1}},           {"NCW", {-1}},          {"NLC", {-2}},        {"NWC", {-2}},
      {"NCHW", {-2, -1}},      {"CHW", {-2, -1}},      {"HW", {-2, -1}},     {"NHWC", {-3, -2}},
      {"HWC", {-3, -2}},       {"NCHW4", {-3, -2}},    {"NCHW32", {-3, -2}}, {"NCHW44", {-3, -2}},
      {"NCHW88", {-3, -2}},    {"NCHWC4", {-3, -2}},   {"CHWN4", {-4, -3}},  {"NHWCD4", {-4, -2}},
      {"NCDHW", {-3, -2, -1}}, {"NDHWC", {-4, -3, -2}}};
  return axes;
}

class Parser {
 public:
  explicit Parser(Arguments& arguments) : arguments_(arguments), step_(arguments.step) {
    app_.require_subcommand(1);
    app_.fallthrough();
    app_.set_version_flag("--version", "poolctl " POOLSERVE_VERSION);
    app_.footer(R"(Examples:
  poolctl pool max --kernel 3 --stride 2 --pad 1 in.npy -o out.npy
  poolctl reduce mean --axes 2,3 in.npy --local
  poolctl run --model sentence_embedding tokens.npy mask=mask.npy -o embedding.npy
  poolctl info --server pool.example.com:8001 --tls --token-file token

`poolctl COMMAND --help` has each command's flags and examples.)");
    AddGlobalFlags();
    AddPool();
    AddOtherSteps();
    AddRequests();
    AddBench();
    AddHousekeeping();
  }

  CLI::App& app() { return app_; }

 private:
  void AddGlobalFlags() {
    app_.add_option("-s,--server", arguments_.server, "HOST:PORT or unix:PATH")
        ->capture_default_str();
    app_.add_flag("--local", arguments_.local, "Compute on this machine, with no server");
    app_.add_option("--models", arguments_.models, "The folder of models for --local");
    app_.add_flag("--tls", arguments_.tls, "Use TLS, as any of the next three also does");
    app_.add_option("--ca-file", arguments_.ca_file, "PEM roots to verify the server against");
    app_.add_option("--cert-file", arguments_.cert_file, "PEM certificate, for mutual TLS");
    app_.add_option("--key-file", arguments_.key_file, "Its PEM key");
    app_.add_option("--token-file", arguments_.token_file, "A file that holds the bearer token");
    app_.add_option("--timeout", arguments_.timeout_seconds, "Seconds for each call")
        ->check(CLI::Range(1e-6, 1e6).description(""));
    app_.add_option("--device", arguments_.device, "auto, cpu, opencl or opencl:N");
    AddPolicyFlags(app_, arguments_.policy, arguments_.cache_root);
    app_.add_flag("--json", arguments_.json, "Print JSON");
    AddFlagSources(app_, "POOLSERVE_CLIENT_CONFIG");
  }

  CLI::App& AddCommand(Command command, const char* name, const char* summary,
                       const char* examples) {
    return *app_.add_subcommand(name, summary)
                ->footer(absl::StrCat("Examples:", examples,
                                      "\n\n`poolctl --help` has the flags of all commands."))
                ->callback([this, command] { arguments_.command = command; });
  }

  static CLI::Option* AddList(CLI::App& command, const char* name, std::vector<int64_t>& values,
                              const char* help) {
    return command.add_option(name, values, help)
        ->delimiter(',')
        ->allow_extra_args(false)
        ->type_name("N[,N]");
  }

  void AddAxes(CLI::App& command, const char* help) {
    CLI::Option* axes = AddList(command, "--axes,--axis", step_.axes, help);
    command
        .add_option_function<std::string>(
            "--layout", [this](const std::string& name) { step_.axes = SpatialAxes().at(name); },
            "In place of --axes: the spatial axes of NCHW, NHWC, NCDHW, NCHW4 and so on")
        ->transform(CLI::IsMember(SpatialAxes(), CLI::ignore_case).description(""))
        ->excludes(axes);
  }

  void AddQuantization(CLI::App& command) {
    CLI::Option* scale =
        command.add_option("--scale", arguments_.scale, "Makes an int8 or uint8 x quantized");
    command.add_option("--zero-point", arguments_.zero_point, "The code of 0")->needs(scale);
  }

  void AddOutput(CLI::App& command) {
    command.add_option("-o,--output", arguments_.output,
                       "A .npy file, or a folder for NAME.npy. Default: print the values");
  }

  void AddOneInput(CLI::App& command, const char* help) {
    command
        .add_option_function<std::string>(
            "input", [this](const std::string& source) { arguments_.inputs = {"x=" + source}; },
            help)
        ->required();
    AddQuantization(command);
  }

  CLI::App& AddStep(Command kind, const char* name, const char* summary, const char* examples) {
    CLI::App& command = AddCommand(kind, name, summary, examples);
    const bool folds = kind != Command::kNormalize;
    command.add_option("fn", step_.fn, folds ? absl::StrJoin(kFnNames, ", ") : "l1, l2 or lp")
        ->required();
    AddOneInput(command, "A .npy file, or handle:HANDLE from `poolctl put`");
    AddOutput(command);
    const auto option = [&](const char* flag, auto& value, const char* help) {
      command.add_option(flag, value, help)->group("Step options");
    };
    option("--dtype", step_.dtype, "The result's dtype");
    option("--rounding", step_.rounding, "nearest_even, nearest_away or toward_zero");
    option("-p", step_.p, "The exponent of lp and power_mean");
    option("--eps", step_.eps, "The floor of power_mean's values, or of normalize's norm");
    if (!folds) return command;
    option("--mask", step_.mask, "An input; elements where it is 0 take no part");
    option("--weights", step_.weights, "An input of float weights");
    option("--fill", step_.fill, "The value of an empty group");
    option("--min-count", step_.min_count, "A group with fewer elements gives --fill, or NaN");
    option("--correction", step_.correction, "1 gives the sample var or std");
    command.add_flag("--skip-nan", step_.skip_nan, "NaNs take no part")->group("Step options");
    command.add_flag("--last-index", step_.last_index, "The last of equals wins argmax or argmin")
        ->group("Step options");
    return command;
  }

  void AddPool() {
    CLI::App& pool = AddStep(Command::kPool, "pool", "Sliding windows or adaptive bins", R"(
  poolctl pool max --kernel 3 --stride 2 --pad 1 in.npy -o out.npy
  poolctl pool mean --output-size 7 --layout NHWC in.npy -o out.npy
  poolctl pool std --kernel 30 --stride 1 --axes 0 series.npy)");
    AddList(pool, "-k,--kernel", step_.kernel,
            "The window. One number serves all axes, here and below");
    AddList(pool, "--stride,--strides", step_.strides, "Default: the kernel");
    AddList(pool, "--dilation,--dilations", step_.dilations, "Default: 1");
    AddList(pool, "--pad,--pads,--padding", step_.pads,
            "One for each axis, or all begins then all ends");
    pool.add_option("--auto-pad", step_.auto_pad, "same_upper or same_lower");
    pool.add_flag("--ceil-mode", step_.ceil_mode, "Round output lengths up");
    pool.add_flag("--count-include-pad", step_.count_include_pad, "A mean counts the padding");
    AddList(pool, "--output-size", step_.output_size, "In place of --kernel: adaptive bins");
    AddAxes(pool, "Default: the last two, or as many of the last as a list has entries");
  }

  void AddOtherSteps() {
    CLI::App& reduce = AddStep(Command::kReduce, "reduce", "Reduce whole axes", R"(
  poolctl reduce mean --axes 2,3 --keepdims in.npy -o out.npy
  poolctl reduce mean --axes 1 --mask mask.npy tokens.npy)");
    AddAxes(reduce, "Default: all");
    reduce.add_flag("--keepdims", step_.keepdims, "Leave a length of 1 where each axis was");

    CLI::App& segment = AddStep(Command::kSegment, "segment", "Reduce ranges along one axis", R"(
  poolctl segment sum --offsets offsets.npy --indices rows.npy table.npy -o bags.npy)");
    segment.add_option("--axis", step_.axis, "Default: 0");
    segment.add_option("--offsets", step_.offsets, "An input: cuts from 0 to the axis length");
    segment.add_option("--spans", step_.spans, "An input: [segments, 2] half-open ranges");
    segment.add_option("--indices", step_.indices, "An input: positions to take first");

    CLI::App& normalize = AddStep(Command::kNormalize, "normalize", "Divide by a norm", R"(
  poolctl normalize l2 --keep-first 256 embeddings.npy -o short.npy)");
    normalize.add_option("--axis", step_.axis, "Default: -1");
    normalize.add_option("--keep-first", step_.keep_first, "First cut the axis to this length");
  }

  CLI::App& AddRequest(Command kind, const char* name, const char* summary, const char* examples) {
    CLI::App& command = AddCommand(kind, name, summary, examples);
    command.add_option(
        "inputs", arguments_.inputs,
        absl::StrCat("[NAME=]SOURCE, with x as the default name. A source is a .npy file",
                     kind == Command::kRun ? " or handle:HANDLE"
                                           : ", handle:HANDLE or a type such as float32:8,768"));
    CLI::Option* model = command.add_option("--model", arguments_.model, "A model's name");
    command
        .add_option("--steps", arguments_.steps,
                    R"(JSON, or a file of it: a list of steps, or {"pipelines": [...]})")
        ->excludes(model);
    AddQuantization(command);
    return command;
  }

  void AddRequests() {
    AddOutput(AddRequest(Command::kRun, "run", "Run a model or a file of steps", R"(
  poolctl run --model sentence_embedding tokens.npy mask=mask.npy -o embedding.npy
  poolctl run --steps pyramid.json image.npy -o levels/)"));
    AddRequest(Command::kExplain, "explain", "Show the shapes, device and algorithms of a run", R"(
  poolctl explain --steps steps.json float32:-1,64,112,112
  poolctl explain --model sentence_embedding)");
    AddRequest(Command::kTune, "tune", "Time a run's algorithms, and keep the fastest", R"(
  poolctl tune --steps steps.json float32:8,64,112,112 --device opencl
  poolctl tune --steps steps.json in.npy --local --cache-dir /var/cache/poolserve)");
  }

  void AddBench() {
    CLI::App& command = AddRequest(Command::kBench, "bench", "Measure throughput and latency", R"(
  poolctl bench --steps steps.json float32:8,128,768 --concurrency 16
  poolctl bench --model sentence_embedding tokens.npy mask=mask.npy --rate 500 --stream)");
    BenchArguments& bench = arguments_.bench;
    command.option_defaults()->always_capture_default();
    command.add_option("--concurrency", bench.concurrency, "The most requests in flight");
    command.add_option("--rate", bench.rate,
                       "Requests a second, each timed from when it was due; 0 is a closed loop");
    command.add_option("--duration", bench.duration_seconds, "Seconds to measure for");
    command.add_option("--warm-up", bench.warm_up_seconds, "Seconds of load before that");
    command.add_flag("--stream", bench.stream, "Send all requests on one stream");
    CLI::Option* resident = command.add_flag("--resident", bench.resident, "Upload inputs once");
    CLI::Option* shared =
        command.add_flag("--shared-memory", bench.shared_memory, "Pass inputs in shared memory")
            ->excludes(resident);
    command.add_option("--key-prefix", bench.key_prefix, "How that memory's key starts")
        ->needs(shared);
  }

  void AddHousekeeping() {
    CLI::App& put = AddCommand(Command::kPut, "put", "Store a tensor on the server", R"(
  table=$(poolctl put table.npy --lifetime 3600)
  poolctl reduce max "$table")");
    AddOneInput(put, "A .npy file");
    put.add_option("--lifetime", arguments_.lifetime_seconds, "Seconds. Default: until deleted");

    AddCommand(Command::kDelete, "delete", "Free a stored tensor", "\n  poolctl delete \"$table\"")
        .add_option("handle", arguments_.inputs, "As `poolctl put` printed it")
        ->required()
        ->expected(1);
    AddCommand(Command::kInfo, "info", "List the server's devices, limits and models",
               "\n  poolctl info --json");
    AddCommand(Command::kHealth, "health", "Exit with 0 if the server is ready, or else with 1",
               "\n  poolctl health --timeout 1");
  }

  Arguments& arguments_;
  StepArguments& step_;
  CLI::App app_{"Pools and reduces .npy files, on a poolserve server or locally.", "poolctl"};
};

}  // namespace

std::variant<Arguments, int> ParseArguments(int argc, const char* const* argv) {
  Arguments arguments;
  Parser parser(arguments);
  try {
    parser.app().parse(argc, argv);
  } catch (const CLI::ParseError& error) {
    const CLI::App& app = parser.app();
    if (error.get_name() != "RequiredError" || !app.get_subcommands().empty()) {
      return app.exit(error) == 0 ? 0 : kUsageError;
    }
    std::cerr << app.help();
    if (const auto words = app.remaining(); !words.empty()) {
      std::cerr << "poolctl: there is no command \"" << words.front() << "\"\n";
    }
    return kUsageError;
  }
  return arguments;
}

}  // namespace poolserve::cli
