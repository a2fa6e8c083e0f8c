// The metrics that are read at each scrape: queue, caches, memory, process and build.

#ifndef POOLSERVE_SERVER_GAUGES_H_
#define POOLSERVE_SERVER_GAUGES_H_

#include "server/state.h"

namespace poolserve::server {

void WatchState(State& state);

}  // namespace poolserve::server

#endif  // POOLSERVE_SERVER_GAUGES_H_
