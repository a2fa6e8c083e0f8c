#include "server/frontend.h"

#include <grpcpp/generic/async_generic_service.h>
#include <grpcpp/security/server_credentials.h>
#include <grpcpp/server_builder.h>

#include <algorithm>
#include <climits>
#include <cmath>
#include <thread>

namespace poolserve::server {
namespace {

void Configure(const ServerOptions& options, grpc::ServerBuilder& builder) {
  const ServerLimits& limits = options.limits;
  const auto set = [&](const char* name, int64_t value) {
    builder.AddChannelArgument(name, static_cast<int>(std::min<int64_t>(value, INT_MAX)));
  };
  // gRPC's own refusal cannot name our flag, so it is left for messages far past the limit.
  builder.SetMaxReceiveMessageSize(
      static_cast<int>(std::min<int64_t>(limits.max_message_bytes + (256 << 20), INT_MAX)));

  // Probing the bandwidth would grow each window to megabytes, whatever the memory. gRPC still
  // opens the window further for a message that is being read.
  set(GRPC_ARG_HTTP2_BDP_PROBE, 0);
  set(GRPC_ARG_HTTP2_STREAM_LOOKAHEAD_BYTES, limits.stream_window_bytes);
  set(GRPC_ARG_HTTP2_MAX_FRAME_SIZE, 4 << 20);
  // The few more let a health check through, and give a client that is past the limit an answer.
  set(GRPC_ARG_MAX_CONCURRENT_STREAMS, limits.max_streams + 16);
  // Current gRPC would cancel calls past a thousand that have not reached a dispatcher.
  set("grpc.server.max_pending_requests", limits.max_streams + 1000);
  set("grpc.server.max_pending_requests_hard_limit", limits.max_streams + 3000);
  set(GRPC_ARG_ENABLE_CHANNELZ, 0);

  // A small message could inflate past any limit.
  builder.SetCompressionAlgorithmSupportStatus(GRPC_COMPRESS_DEFLATE, false);
  builder.SetCompressionAlgorithmSupportStatus(GRPC_COMPRESS_GZIP, false);
  set(GRPC_ARG_ENABLE_PER_MESSAGE_DECOMPRESSION, 0);

  // Peers that have vanished, or never finish their handshake, give up their places.
  set(GRPC_ARG_SERVER_HANDSHAKE_TIMEOUT_MS, 20'000);
  set(GRPC_ARG_KEEPALIVE_TIME_MS, 120'000);
  set(GRPC_ARG_KEEPALIVE_TIMEOUT_MS, 60'000);
  set(GRPC_ARG_KEEPALIVE_PERMIT_WITHOUT_CALLS, 1);
  set(GRPC_ARG_HTTP2_MIN_RECV_PING_INTERVAL_WITHOUT_DATA_MS, 5'000);
  if (options.max_connection_age_seconds > 0) {
    set(GRPC_ARG_MAX_CONNECTION_AGE_MS,
        std::llround(std::ceil(options.max_connection_age_seconds * 1e3)));
  }
}

// A builder cannot take another's queues, but a server can until it starts. Not thread-safe.
std::unique_ptr<grpc::Server> StartOn(std::span<EventLoop> loops, grpc::ServerBuilder& builder) {
  struct Hook : grpc::Server::GlobalCallbacks {
    Hook() { grpc::Server::SetGlobalCallbacks(this); }
    void PreSynchronousRequest(grpc::ServerContext* /*context*/) override {}
    void PostSynchronousRequest(grpc::ServerContext* /*context*/) override {}
    void PreServerStart(grpc::Server* server) override {
      for (EventLoop& loop : loops) {
        grpc_server_register_completion_queue(server->c_server(), loop.queue()->cq(), nullptr);
      }
    }
    std::span<EventLoop> loops;
  };
  static Hook* const hook = new Hook;
  hook->loops = loops;
  return builder.BuildAndStart();
}

}  // namespace

Frontend::Frontend(State& state, Options options, std::span<EventLoop> loops)
    : options_(std::move(options)), service_(std::make_unique<grpc::AsyncGenericService>()) {
  using grpc::experimental::ExternalConnectionAcceptor;
  grpc::ServerBuilder builder;
  Configure(state.options, builder);
  builder.RegisterAsyncGenericService(service_.get());
  const std::shared_ptr<ExternalConnectionAcceptor> acceptor =
      builder.experimental().AddExternalConnectionAcceptor(
          grpc::ServerBuilder::experimental_type::ExternalConnectionType::FROM_FD,
          options_.credentials);
  unused_queue_ = builder.AddCompletionQueue();
  server_ = StartOn(loops, builder);

  for (EventLoop& loop : loops) {
    dispatchers_.push_back(std::make_unique<Dispatcher>(
        state, options_.methods, options_.offers_shared_memory, *service_, loop));
  }
  for (const auto& listener : options_.listeners) {
    listener->Start(state.options.limits.max_connections, [acceptor](int socket, int connection) {
      ExternalConnectionAcceptor::NewConnectionParameters parameters{socket, connection};
      acceptor->HandleNewConnection(&parameters);
    });
  }
}

Frontend::~Frontend() = default;

void Frontend::Tell(void (Dispatcher::*action)()) {
  for (const auto& dispatcher : dispatchers_) (*dispatcher.*action)();
}

void Frontend::Shutdown() {
  for (const auto& listener : options_.listeners) listener->Stop();
  // Once Shutdown has begun, gRPC answers late calls with CANCELLED, which clients do not retry. A
  // closed connection gives them UNAVAILABLE.
  grpc_server_cancel_all_calls(server_->c_server());
  server_->Shutdown(gpr_now(GPR_CLOCK_MONOTONIC));
  for (const auto& dispatcher : dispatchers_) {
    while (!dispatcher->finished()) std::this_thread::sleep_for(std::chrono::milliseconds(1));
  }
}

}  // namespace poolserve::server
