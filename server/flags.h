// The command line.

#ifndef POOLSERVE_SERVER_FLAGS_H_
#define POOLSERVE_SERVER_FLAGS_H_

#include <optional>

#include "server/options.h"

namespace poolserve::server {

// Gives an exit status if it has printed help, the version or an error.
std::optional<int> ParseFlags(int argc, char** argv, ServerOptions& options);

}  // namespace poolserve::server

#endif  // POOLSERVE_SERVER_FLAGS_H_
