#include "server/flags.h"

#include <string_view>

#include "absl/strings/numbers.h"
#include "formats/flags.h"
#include "formats/policy_flags.h"

namespace poolserve::server {
namespace {

constexpr const char* kExamples = R"(Examples:
  poolserve --models examples/models
  poolserve --listen 0.0.0.0:8001 --tls-cert server.pem --tls-key server.key --token-file token
  poolserve --shm-listen unix:/run/poolserve.sock --max-memory-bytes 4GiB

An ADDRESS is HOST:PORT or unix:PATH. A SIZE is in bytes, or has a unit such as MiB or GB.
Flags win over variables, and variables over the config file. See docs/operations.md.)";

// An unset shell variable must not quietly turn off a guard.
std::string RefuseEmpty(const std::string& value) { return value.empty() ? "it is empty" : ""; }

void AddListeners(CLI::App& app, ServerOptions& options) {
  app.option_defaults()->group("Addresses");
  const auto address = [&](const char* name, auto& value, const char* help) {
    return app.add_option(name, value, help)->type_name("ADDRESS");
  };
  address("--listen", options.listen, "Serve gRPC here. May be repeated")
      ->delimiter(',')
      ->default_str(options.listen.front());
  CLI::Option* shm = address("--shm-listen", options.shm_listen,
                             "Likewise, and let callers here use this user's shared memory")
                         ->delimiter(',');
  app.add_option("--shm-key-prefix", options.shm_key_prefix, "Map only keys that start with this")
      ->needs(shm);
  address("--health-listen", options.health_listen, "Serve gRPC health alone here, without TLS");
  address("--metrics-listen", options.metrics_listen,
          "Serve /metrics on this HOST:PORT, or \"off\"")
      ->capture_default_str();
}

void AddAccess(CLI::App& app, AccessOptions& access) {
  app.option_defaults()->group("Access (the files are read again every second)");
  const auto file = [&](const char* name, std::string& value, const char* help) {
    return app.add_option(name, value, help)->type_name("FILE")->check(RefuseEmpty);
  };
  CLI::Option* cert = file("--tls-cert", access.tls_cert, "Serve TLS, with this PEM chain");
  cert->needs(file("--tls-key", access.tls_key, "Its private key")->needs(cert));
  file("--tls-client-ca", access.tls_client_ca, "Require a client certificate from these roots")
      ->needs(cert);
  file("--token-file", access.token_file, "Require this bearer token, on all services but health");
}

void AddLifecycle(CLI::App& app, ServerOptions& options) {
  app.option_defaults()->group("Lifecycle");
  const auto in_range = [](const std::string& text) -> std::string {
    double value = 0;
    const bool valid = absl::SimpleAtod(text, &value) && value >= 0 && value <= 1e6;
    return valid ? "" : text + " is not a number of seconds from 0 to 1000000";
  };
  const auto seconds = [&](const char* name, double& value, const char* help) {
    app.add_option(name, value, help)->type_name("SECONDS")->check(in_range)->capture_default_str();
  };
  seconds("--drain-delay", options.drain_delay_seconds,
          "After SIGTERM, report not ready but keep serving for this long");
  seconds("--drain-timeout", options.drain_timeout_seconds,
          "Then give the calls in progress this long to end");
  seconds(
      "--max-connection-age", options.max_connection_age_seconds,
      "Ask clients to reconnect after this long, so that balancers can spread them. 0 is never");
}

void AddDevices(CLI::App& app, ServerOptions& options) {
  app.option_defaults()->group("Devices and algorithms (a request's own policy wins)");
  app.add_option("--opencl", options.opencl, "Look for OpenCL devices. Default: on")
      ->type_name("on|off");
  app.add_option("--max-batch-size", options.engine.max_batch_size, "Requests that run as one")
      ->type_name("N")
      ->check(CLI::Range(1, 4096).description(""))
      ->capture_default_str();
  AddPolicyFlags(app, options.engine.policy, options.engine.cache_root);
}

void AddLimits(CLI::App& app, ServerOptions& options) {
  app.option_defaults()->group("Limits");
  for (const LimitFlag& limit : LimitFlags(options)) {
    CLI::Option* option = app.add_option(std::string("--") + limit.name, *limit.value, limit.help);
    const bool is_size = std::string_view(limit.name).ends_with("-bytes");
    if (is_size) option->transform(CLI::AsSizeValue(/*kb_is_1000=*/true).description(""));
    option->type_name(is_size ? "SIZE" : "N")
        ->check(CLI::Range(limit.least, limit.most).description(""));
    if (*limit.value != kAutomatic) option->capture_default_str();
  }
}

}  // namespace

std::optional<int> ParseFlags(int argc, char** argv, ServerOptions& options) {
  CLI::App app("Pools and reduces tensors, over gRPC.", "poolserve");
  app.footer(kExamples);
  app.set_version_flag("--version", "poolserve " POOLSERVE_VERSION);
  const CLI::Validator thread_count = CLI::Range(1, 4096).description("");
  app.add_option("--models", options.models, "Serve each NAME.json of this folder")
      ->type_name("DIR");
  app.add_option("--threads", options.engine.threads,
                 "Threads that compute. Default: the CPUs that this process may use")
      ->type_name("N")
      ->check(thread_count);
  app.add_option("--io-threads", options.io_threads,
                 "Threads that receive and reply. Default: half of those CPUs")
      ->type_name("N")
      ->check(thread_count);
  app.add_option("--simd-target", options.simd_target,
                 "Such as avx2, for equal bits across unlike machines. Default: the best")
      ->type_name("NAME");
  app.add_option("--log-level", options.log_level, "debug also logs each call that fails")
      ->transform(CLI::IsMember({"debug", "info", "warning", "error"}, CLI::ignore_case))
      ->capture_default_str();
  AddListeners(app, options);
  AddAccess(app, options.access);
  AddLifecycle(app, options);
  AddDevices(app, options);
  AddLimits(app, options);
  app.option_defaults()->group("Options");
  AddFlagSources(app, "POOLSERVE_CONFIG");
  try {
    app.parse(argc, argv);
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? 0 : 2;
  }
  return std::nullopt;
}

}  // namespace poolserve::server
