// Decides whether there is memory to read another message.
//
// gRPC tells a message's size only once it has buffered all of it. So each read reserves as much as
// the largest recent message took. A guess can be too low, so a guard also watches the process's
// real memory, and has reads in progress dropped when it nears the limit.

#ifndef POOLSERVE_SERVER_ADMISSION_H_
#define POOLSERVE_SERVER_ADMISSION_H_

#include <atomic>
#include <chrono>
#include <cstdint>
#include <optional>

#include "absl/functional/function_ref.h"
#include "server/options.h"
#include "server/quota.h"

namespace poolserve::server {

// Thread-safe, but Guard and Relax are for one thread.
class Admission {
 public:
  explicit Admission(const ServerOptions& options);

  Quota& memory() { return memory_; }
  Quota& streams() { return streams_; }

  // For a call's first message, `last_size` is empty.
  std::optional<Quota::Share> TryRead(std::optional<int64_t> last_size);
  void NoteMessage(int64_t size, bool first_of_call);

  // Measures the process. Calls `shed` if it is over the limit even without its freed memory.
  // Returns how soon to look again.
  std::chrono::milliseconds Guard(absl::FunctionRef<void()> shed);
  // Call it once a second: it forgets old messages, and gives back freed memory when all is quiet.
  void Relax();

 private:
  const int64_t max_message_bytes_;
  const int64_t shed_above_bytes_;
  Quota memory_;
  Quota streams_;
  std::atomic<int64_t> expected_bytes_ = 0;
  std::atomic<bool> over_limit_ = false;
  std::atomic<int> quiet_seconds_ = 0;
};

}  // namespace poolserve::server

#endif  // POOLSERVE_SERVER_ADMISSION_H_
