#include "server/guarded_mapping.h"

#include <sys/mman.h>
#include <unistd.h>

#include <atomic>
#include <csignal>
#include <mutex>

#include "formats/errors.h"

namespace poolserve::server {

// The signal handler cannot lock, so slots form a list that only grows, and are reused.
struct GuardedMapping::Slot {
  std::atomic<bool> taken = true;
  std::atomic<bool> faulted = false;
  std::atomic<uint64_t> version = 0;  // Odd while the two below describe a live mapping.
  std::atomic<std::byte*> start = nullptr;
  std::atomic<size_t> size = 0;
  Slot* next = nullptr;
};

namespace {

using Slot = GuardedMapping::Slot;

std::atomic<Slot*> first_slot = nullptr;
struct sigaction earlier_action;

void OnBusError(int /*signal*/, siginfo_t* info, void* /*context*/) {
  const auto address = reinterpret_cast<uintptr_t>(info->si_addr);
  for (Slot* slot = first_slot; slot != nullptr; slot = slot->next) {
    const uint64_t version = slot->version;
    std::byte* start = slot->start;
    const size_t size = slot->size;
    if (version % 2 == 0 || version != slot->version ||
        address - reinterpret_cast<uintptr_t>(start) >= size) {
      continue;
    }
    slot->faulted = true;
    const int flags = MAP_FIXED | MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE;
    if (mmap(start, size, PROT_READ | PROT_WRITE, flags, -1, 0) != MAP_FAILED) return;
  }
  // The fault is not a client's doing, so it takes its usual course.
  sigaction(SIGBUS, &earlier_action, nullptr);
  raise(SIGBUS);
}

void InstallHandler() {
  struct sigaction action {};
  action.sa_sigaction = OnBusError;
  action.sa_flags = SA_SIGINFO;
  sigaction(SIGBUS, &action, &earlier_action);
}

Slot& TakeSlot() {
  for (Slot* slot = first_slot; slot != nullptr; slot = slot->next) {
    if (!slot->taken.exchange(true)) return *slot;
  }
  auto* slot = new Slot;
  slot->next = first_slot;
  while (!first_slot.compare_exchange_weak(slot->next, slot)) {
  }
  return *slot;
}

}  // namespace

absl::StatusOr<std::unique_ptr<GuardedMapping>> GuardedMapping::Create(int fd, int64_t offset,
                                                                       int64_t size) {
  static std::once_flag installed;
  std::call_once(installed, InstallHandler);

  const int64_t lead = offset % sysconf(_SC_PAGESIZE);
  void* start = mmap(nullptr, lead + size, PROT_READ | PROT_WRITE, MAP_SHARED, fd, offset - lead);
  if (start == MAP_FAILED) return SystemError("mmap");
  Slot& slot = TakeSlot();
  slot.faulted = false;
  slot.start = static_cast<std::byte*>(start);
  slot.size = lead + size;
  ++slot.version;
  return std::unique_ptr<GuardedMapping>(
      new GuardedMapping(slot, {slot.start + lead, static_cast<size_t>(size)}));
}

GuardedMapping::~GuardedMapping() {
  ++slot_.version;
  munmap(slot_.start, slot_.size);
  slot_.taken = false;
}

bool GuardedMapping::faulted() const { return slot_.faulted; }

}  // namespace poolserve::server
