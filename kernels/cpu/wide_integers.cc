#include "kernels/cpu/wide_integers.h"

#include <algorithm>
#include <cmath>

#include "kernels/cpu/recipe.h"

namespace poolserve::cpu {
namespace {

__extension__ using Int128 = __int128;

const double* Doubles(const std::byte* data) { return reinterpret_cast<const double*>(data); }

int64_t RoundedQuotient(Int128 sum, int64_t divisor, Rounding rounding) {
  const Int128 quotient = sum / divisor;
  const Int128 twice_remainder =
      2 * (sum < 0 ? quotient * divisor - sum : sum - quotient * divisor);
  const bool tie_goes_away = rounding == Rounding::kNearestAway || quotient % 2 != 0;
  const bool away = rounding != Rounding::kTowardZero &&
                    (twice_remainder > divisor || (twice_remainder == divisor && tie_goes_away));
  return static_cast<int64_t>(away ? quotient + (sum < 0 ? -1 : 1) : quotient);
}

}  // namespace

bool AnyOverflows(const Recipe& recipe, const Folded& folded, int64_t count) {
  const auto* const wrapped = reinterpret_cast<const int64_t*>(folded.values);
  const auto least = static_cast<double>(recipe.op->min_count);
  for (int64_t i = 0; i < count; ++i) {
    // A product's estimate is NaN only if a factor is 0, and then so is the wrapped value.
    if (std::fabs(Doubles(folded.estimates)[i] - static_cast<double>(wrapped[i])) > 0x1p63 &&
        (folded.counts == nullptr || Doubles(folded.counts)[i] >= least)) {
      return true;
    }
  }
  return false;
}

void DivideWideSums(const Recipe& recipe, const Folded& folded, int64_t* means, int64_t count) {
  const Op& op = *recipe.op;
  for (int64_t i = 0; i < count; ++i) {
    Int128 sum = reinterpret_cast<const int64_t*>(folded.values)[i];
    if (folded.estimates != nullptr) {
      const double wraps = (Doubles(folded.estimates)[i] - static_cast<double>(sum)) * 0x1p-64;
      sum += Int128{std::llround(wraps)} * (Int128{1} << 64);
    }
    const auto pads = static_cast<int64_t>(
        folded.pads != nullptr ? std::min(Doubles(folded.pads)[i], 0x1p62) : 0);
    sum += Int128{pads} * static_cast<int64_t>(op.pad_value);
    const int64_t divisor = static_cast<int64_t>(Doubles(folded.counts)[i]) + pads;
    means[i] = op.result_dtype == DType::kBool
                   ? int64_t{sum != 0}
                   : RoundedQuotient(sum, std::max<int64_t>(divisor, 1), op.rounding);
  }
}

}  // namespace poolserve::cpu
