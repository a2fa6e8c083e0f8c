// Preloaded into a server, this loses one in every 500 blocks that it frees, to show that the
// soak would notice.

#include <atomic>

// NOLINTNEXTLINE(bugprone-reserved-identifier): glibc's name for its own free.
extern "C" void __libc_free(void* block);

extern "C" void free(void* block) {
  static std::atomic<unsigned> count;
  if (++count % 500 != 0) __libc_free(block);
}
