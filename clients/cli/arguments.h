// poolctl's command line, parsed.

#ifndef POOLSERVE_CLIENTS_CLI_ARGUMENTS_H_
#define POOLSERVE_CLIENTS_CLI_ARGUMENTS_H_

#include <cstdint>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "engine/request.h"

namespace poolserve::cli {

enum class Command : uint8_t {
  kPool,
  kReduce,
  kSegment,
  kNormalize,
  kRun,
  kExplain,
  kTune,
  kBench,
  kPut,
  kDelete,
  kInfo,
  kHealth,
};

// The one step of `pool`, `reduce`, `segment` or `normalize`.
struct StepArguments {
  std::string fn;

  std::vector<int64_t> kernel;
  std::vector<int64_t> strides;
  std::vector<int64_t> dilations;
  std::vector<int64_t> pads;
  std::vector<int64_t> output_size;
  std::vector<int64_t> axes;
  std::string auto_pad;
  bool ceil_mode = false;
  bool count_include_pad = false;
  bool keepdims = false;
  std::optional<int64_t> axis;
  std::optional<int64_t> keep_first;

  // Each is a file or a handle.
  std::string offsets;
  std::string spans;
  std::string indices;
  std::string mask;
  std::string weights;

  bool skip_nan = false;
  bool last_index = false;
  std::string dtype;
  std::string rounding;
  std::optional<double> fill;
  int64_t min_count = 0;
  std::optional<double> p;
  std::optional<double> eps;
  double correction = 0;
};

struct BenchArguments {
  int concurrency = 1;
  double rate = 0;
  double duration_seconds = 5;
  double warm_up_seconds = 0.5;
  bool stream = false;
  bool resident = false;
  bool shared_memory = false;
  std::string key_prefix = "/poolserve-";
};

struct Arguments {
  Command command = Command::kInfo;

  std::string server = "localhost:8001";
  bool local = false;
  std::string models;
  bool tls = false;
  std::string ca_file;
  std::string cert_file;
  std::string key_file;
  std::string token_file;
  std::optional<double> timeout_seconds;
  std::string device;
  Policy policy;
  std::string cache_root;
  bool json = false;

  std::vector<std::string> inputs;  // [NAME=]SOURCE, or for `delete` the handle.
  std::optional<float> scale;       // With zero_point, the quantization of "x".
  int32_t zero_point = 0;
  std::string output;
  std::string model;
  std::string steps;  // JSON, or the name of a file of it.
  double lifetime_seconds = 0;
  StepArguments step;
  BenchArguments bench;
};

// Gives an exit status instead when it has printed help, the version or an error.
std::variant<Arguments, int> ParseArguments(int argc, const char* const* argv);

}  // namespace poolserve::cli

#endif  // POOLSERVE_CLIENTS_CLI_ARGUMENTS_H_
