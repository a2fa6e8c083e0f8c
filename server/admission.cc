#include "server/admission.h"

#include <malloc.h>

#include <algorithm>

#include "server/machine.h"

namespace poolserve::server {

Admission::Admission(const ServerOptions& options)
    : max_message_bytes_(options.limits.max_message_bytes),
      shed_above_bytes_(options.shed_above_bytes),
      memory_(options.request_memory_bytes),
      streams_(options.limits.max_streams) {}

std::optional<Quota::Share> Admission::TryRead(std::optional<int64_t> last_size) {
  if (over_limit_) return std::nullopt;
  return memory_.TryTake(std::min(last_size.value_or(expected_bytes_), max_message_bytes_));
}

void Admission::NoteMessage(int64_t size, bool first_of_call) {
  // A race may lose an update, which the next message makes good.
  if (first_of_call && size > expected_bytes_) expected_bytes_ = std::min(size, max_message_bytes_);
  if (quiet_seconds_ != 0) quiet_seconds_ = 0;
}

std::chrono::milliseconds Admission::Guard(absl::FunctionRef<void()> shed) {
  const auto headroom = [this] { return shed_above_bytes_ - MeasureMemory().anonymous_bytes; };
  int64_t room = headroom();
  if (room < 0) {
    over_limit_ = true;
    malloc_trim(0);
    room = headroom();
  }
  over_limit_ = room < 0;
  if (room < 0) {
    expected_bytes_ = max_message_bytes_;
    shed();
  }
  // Faster than any network fills fresh pages.
  constexpr int64_t kBytesPerMillisecond = 16 << 20;
  return std::chrono::milliseconds(std::clamp<int64_t>(room / kBytesPerMillisecond, 2, 250));
}

void Admission::Relax() {
  expected_bytes_ = expected_bytes_ / 2;
  constexpr int kSecondsUntilTrim = 10;
  if (++quiet_seconds_ == kSecondsUntilTrim) malloc_trim(0);
}

}  // namespace poolserve::server
