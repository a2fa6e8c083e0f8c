// The server's life, from binding its addresses to the end of its drain.

#ifndef POOLSERVE_SERVER_SERVER_H_
#define POOLSERVE_SERVER_SERVER_H_

#include <csignal>
#include <memory>
#include <vector>

#include "absl/status/status.h"
#include "server/options.h"

namespace poolserve::server {

// Serves until one of `stop_signals` comes, which all threads must have blocked. A second one cuts
// the drain short.
absl::Status Serve(const ServerOptions& options, std::vector<std::unique_ptr<Backend>> backends,
                   const sigset_t& stop_signals);

}  // namespace poolserve::server

#endif  // POOLSERVE_SERVER_SERVER_H_
