// The server's gRPC services. Each function adds the methods of one.

#ifndef POOLSERVE_SERVER_SERVICES_H_
#define POOLSERVE_SERVER_SERVICES_H_

#include <array>

#include "server/method.h"
#include "server/state.h"

namespace poolserve::server {

inline constexpr std::array<const char*, 4> kServiceNames = {
    "grpc.health.v1.Health", "grpc.reflection.v1.ServerReflection",
    "inference.GRPCInferenceService", "poolserve.v1.PoolService"};

void AddNativeService(State& state, Methods& methods);
void AddInferenceService(State& state, Methods& methods);

// gRPC has its own of these two, but they bring more polling threads, and would not check the
// token.
void AddHealthService(State& state, Methods& methods);
void AddReflectionService(State& state, Methods& methods);

}  // namespace poolserve::server

#endif  // POOLSERVE_SERVER_SERVICES_H_
