#include "tests/support/guarded_memory.h"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <system_error>

namespace poolserve::test {
namespace {

constexpr std::byte kCanary{0x7b};

void Protect(std::span<std::byte> pages, int protection) {
  if (!pages.empty() && mprotect(pages.data(), pages.size(), protection) != 0) {
    throw std::system_error(errno, std::generic_category(), "mprotect");
  }
}

std::vector<int64_t> RandomCuts(int64_t size, Random& random) {
  std::vector<int64_t> cuts;
  for (int64_t n = random.LogUniform(6); n > 0; --n) {
    cuts.push_back(random.Between(0, size));
    // A range of 0 to 2 bytes, so that one element can lie in three.
    if (random.Chance(0.2)) cuts.push_back(std::min(cuts.back() + random.Between(0, 2), size));
  }
  std::ranges::sort(cuts);
  return cuts;
}

}  // namespace

GuardedBytes::GuardedBytes(size_t size, bool touches_end) {
  const size_t page = getpagesize();
  const size_t usable = (size + page - 1) / page * page;
  void* start = mmap(nullptr, usable + 2 * page, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (start == MAP_FAILED) throw std::system_error(errno, std::generic_category(), "mmap");
  mapping_ = {static_cast<std::byte*>(start), usable + 2 * page};
  usable_ = mapping_.subspan(page, usable);
  bytes_ = touches_end ? usable_.last(size) : usable_.first(size);
  Protect(usable_, PROT_READ | PROT_WRITE);
  std::ranges::fill(usable_, kCanary);
}

GuardedBytes::~GuardedBytes() { munmap(mapping_.data(), mapping_.size()); }

void GuardedBytes::MakeReadOnly() const { Protect(usable_, PROT_READ); }

bool GuardedBytes::SlackIsIntact() const {
  const size_t size = usable_.size() - bytes_.size();
  const auto slack = bytes_.data() == usable_.data() ? usable_.last(size) : usable_.first(size);
  return std::ranges::count(slack, kCanary) == std::ssize(slack);
}

GuardedInputs::GuardedInputs(const Inputs& inputs, bool split, Random& random) {
  for (const auto& [name, tensor] : inputs) {
    std::vector<int64_t> ends;
    if (split) ends = RandomCuts(std::ssize(tensor.bytes), random);
    ends.push_back(std::ssize(tensor.bytes));
    TensorView view{tensor.type};
    int64_t begin = 0;
    for (const int64_t end : ends) {
      const GuardedBytes& range = memory_.emplace_back(end - begin, random.Chance(0.65));
      std::copy(tensor.bytes.begin() + begin, tensor.bytes.begin() + end, range.bytes().begin());
      range.MakeReadOnly();
      view.ranges.emplace_back(range.bytes());
      begin = end;
    }
    inputs_.push_back({name, view});
  }
}

}  // namespace poolserve::test
