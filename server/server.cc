#include "server/server.h"

#include <grpcpp/security/server_credentials.h>

#include <algorithm>
#include <ctime>

#include "absl/strings/ascii.h"
#include "formats/errors.h"
#include "kernels/core/status_macros.h"
#include "server/frontend.h"
#include "server/gauges.h"
#include "server/log.h"
#include "server/services.h"

namespace poolserve::server {
namespace {

using std::chrono::milliseconds;

Clock::time_point After(double seconds) {
  return Clock::now() +
         std::chrono::duration_cast<Clock::duration>(std::chrono::duration<double>(seconds));
}

class Server {
 public:
  Server(const ServerOptions& options, Models models,
         std::vector<std::unique_ptr<Backend>> backends, const sigset_t& stop_signals)
      : state_(options, std::move(models), std::move(backends)),
        stop_signals_(stop_signals),
        loops_(options.io_threads) {}

  ~Server() {
    state_.metrics.StopListening();
    for (const auto& frontend : frontends_) frontend->Shutdown();
    state_.engine.reset();
  }

  absl::Status Start() {
    const ServerOptions& options = state_.options;
    POOLSERVE_RETURN_IF_ERROR(state_.token.Load());
    POOLSERVE_ASSIGN_OR_RETURN(const auto credentials, MakeCredentials(options.access));
    Methods health;
    AddHealthService(state_, health);
    Methods all = health;
    AddReflectionService(state_, all);
    AddNativeService(state_, all);
    AddInferenceService(state_, all);

    POOLSERVE_RETURN_IF_ERROR(AddFrontend("listen", options.listen, {{}, credentials, all}));
    POOLSERVE_RETURN_IF_ERROR(
        AddFrontend("shm-listen", options.shm_listen, {{}, credentials, all, true}));
    if (!options.health_listen.empty()) {
      POOLSERVE_RETURN_IF_ERROR(AddFrontend("health-listen", {options.health_listen},
                                            {{}, grpc::InsecureServerCredentials(), health}));
    }
    POOLSERVE_RETURN_IF_ERROR(StartMetrics());

    for (const auto& backend : state_.engine->backends()) {
      Log(Level::kInfo, "device",
          {{"name", backend->name()}, {"description", backend->description()}});
    }
    Log(Level::kInfo, "ready",
        {{"version", POOLSERVE_VERSION},
         {"threads", options.engine.threads},
         {"models", std::ssize(state_.models)},
         {"max_memory_bytes", options.limits.max_memory_bytes}});
    return absl::OkStatus();
  }

  void RunUntilStopped() {
    RunUntil(Clock::time_point::max());
    state_.ready = false;
    Tell(&Dispatcher::NotifyWatchers);
    Log(Level::kInfo, "stopping");
    Drain();
    const int64_t cut_off = state_.admission.streams().used();
    Log(cut_off == 0 ? Level::kInfo : Level::kWarning, "stopped", {{"calls_cut_off", cut_off}});
  }

 private:
  void Drain() {
    if (!RunUntil(After(state_.options.drain_delay_seconds))) return;
    state_.draining = true;
    Tell(&Dispatcher::Drain);
    for (Listener* listener : listeners_) listener->Stop();
    const Clock::time_point timeout = After(state_.options.drain_timeout_seconds);
    if (!RunUntil(timeout, [this] { return state_.admission.streams().used() == 0; })) return;

    // Closing a socket can discard replies that are still on their way, or not yet read.
    const auto all_sent = [this] {
      return std::ranges::none_of(listeners_, &Listener::HasUnsentBytes);
    };
    constexpr double kLingerSeconds = 0.05;
    if (RunUntil(timeout, all_sent)) RunUntil(After(kLingerSeconds));
  }

  absl::Status AddFrontend(const char* flag, const std::vector<std::string>& addresses,
                           Frontend::Options options) {
    if (addresses.empty()) return absl::OkStatus();
    for (const std::string& address : addresses) {
      absl::StatusOr<std::unique_ptr<Listener>> listener = Listener::Bind(address);
      if (!listener.ok()) return InContext(absl::StrCat("--", flag), listener.status());
      Log(Level::kInfo, "listening", {{"flag", flag}, {"address", (*listener)->address()}});
      listeners_.push_back(listener->get());
      options.listeners.push_back(*std::move(listener));
    }
    frontends_.push_back(std::make_unique<Frontend>(state_, std::move(options), loops_));
    return absl::OkStatus();
  }

  absl::Status StartMetrics() {
    const std::string& wanted = state_.options.metrics_listen;
    if (absl::AsciiStrToLower(wanted) == "off") return absl::OkStatus();
    WatchState(state_);
    state_.metrics.Watch("poolserve_connections", "Open connections.", {}, [this] {
      int64_t count = 0;
      for (Listener* listener : listeners_) count += listener->CountConnections();
      return count;
    });
    POOLSERVE_ASSIGN_OR_RETURN(const std::string address, state_.metrics.Listen(wanted));
    Log(Level::kInfo, "listening", {{"flag", "metrics-listen"}, {"address", address}});
    return absl::OkStatus();
  }

  void Tell(void (Dispatcher::*action)()) {
    for (const auto& frontend : frontends_) frontend->Tell(action);
  }

  // Does the housekeeping until `end`, or until `done`. Returns false at a stop signal.
  bool RunUntil(Clock::time_point end, const std::function<bool()>& done = {}) {
    while (Clock::now() < end && !(done && done())) {
      Clock::duration pause = state_.admission.Guard([this] { Tell(&Dispatcher::ShedReads); });
      if (done) pause = std::min<Clock::duration>(pause, milliseconds(2));
      const Clock::time_point now = Clock::now();
      if (now >= next_chores_) DoChores(now);
      const timespec wait{.tv_nsec = std::max(std::min(pause, end - now), {}) /
                                     std::chrono::nanoseconds(1)};
      if (sigtimedwait(&stop_signals_, nullptr, &wait) > 0) return false;
    }
    return true;
  }

  void DoChores(Clock::time_point now) {
    next_chores_ = now + std::chrono::seconds(1);
    state_.residents.DropExpired(now);
    state_.admission.Relax();
    Tell(&Dispatcher::ReleaseStaleReservations);
    const absl::Status token = state_.token.Load();
    if (!token.ok() && token != last_token_status_) {
      Log(Level::kWarning, "keeping the old token", {{"cause", std::string(token.message())}});
    }
    last_token_status_ = token;
  }

  State state_;
  const sigset_t stop_signals_;
  std::vector<std::unique_ptr<Frontend>> frontends_;
  std::vector<EventLoop> loops_;  // They end first, since their tasks use the frontends.
  std::vector<Listener*> listeners_;
  Clock::time_point next_chores_;
  absl::Status last_token_status_;
};

}  // namespace

absl::Status Serve(const ServerOptions& options, std::vector<std::unique_ptr<Backend>> backends,
                   const sigset_t& stop_signals) {
  Models models;
  if (!options.models.empty()) {
    POOLSERVE_ASSIGN_OR_RETURN(models, LoadModels(options.models));
  }
  Server server(options, std::move(models), std::move(backends), stop_signals);
  POOLSERVE_RETURN_IF_ERROR(server.Start());
  server.RunUntilStopped();
  return absl::OkStatus();
}

}  // namespace poolserve::server
