// From a group's state to its result.

INLINE long RoundedQuotient(const Params* p, long total, long count) {
  const ulong magnitude = abs(total);
  // GPUs emulate division, at several times the cost for 64 bits.
  const long quotient = (magnitude | count) >> 32 == 0 ? (uint)magnitude / (uint)count
                                                       : magnitude / (ulong)count;
  const long twice_rest = 2 * (magnitude - quotient * count);
  const bool tie_goes_away = p->rounding == kNearestAway || (quotient & 1) != 0;
  const bool away = p->rounding != kTowardZero &&
                    (twice_rest > count || (twice_rest == count && tie_goes_away));
  return total < 0 ? -(quotient + away) : quotient + away;
}

INLINE ulong Empty(const Params* p) {
  return IsFloat(RESULT_TYPE) ? EncodeReal(p, p->empty_real) : EncodeInteger(p, p->empty_integer);
}

INLINE ulong FinishIntegerSum(const Params* p, long total, Index count, Index padding) {
  if (FORMULA != kMean) return EncodeInteger(p, total);
  total += (long)padding * p->pad_value;
  return RESULT_TYPE == kBool ? total != 0
                              : EncodeInteger(p, RoundedQuotient(p, total, count + padding));
}

INLINE ulong FinishSum(const Params* p, const State* s, Index count, Index padding) {
  const float sum = s->real[0] + s->real[1];
  if (FORMULA == kAsIs) return EncodeReal(p, sum);
  if (FORMULA == kLogarithm) return EncodeReal(p, log(sum));
  const float weight = REDUCER == kCompensatedSum && EXTRAS ? s->real[2] + s->real[3] : count;
  if (weight == 0) return Empty(p);
  return EncodeReal(p, sum / (FORMULA == kMean ? weight + padding : sqrt(weight)));
}

INLINE ulong FinishMoments(const Params* p, const State* s) {
  if (s->real[0] + s->real[1] == 0) return Empty(p);
  const float freedom = (s->real[0] - p->correction) + (s->real[1] - p->correction_rest);
  const float variance = freedom > 0 ? (s->real[4] + s->real[5]) / freedom : NAN;
  return EncodeReal(p, FORMULA == kRoot ? sqrt(variance) : variance);
}

INLINE ulong FinishIntegerProduct(const Params* p, const State* s, global int* overflow) {
  const bool negative = s->real[0] < 0;
  const ulong magnitude = s->integer;
  if (magnitude > (ulong)LONG_MAX + negative) atomic_or(overflow, 1);
  return EncodeInteger(p, negative ? -magnitude : magnitude);
}

LARGE ulong Finish(const Params* p, const State* s, Tally tally, global int* overflow) {
  const Index count = EXTRAS ? s->count : tally.elements;
  if (count < p->min_count) return Empty(p);
  if (REDUCER == kMaximum || REDUCER == kPick) {
    if (FORMULA == kCount) return count;
    if (TERM == kIsZero) return s->real[0] == 0;
    return EncodeSelected(p, TERM == kNegated ? -s->real[0] : s->real[0]);
  }
  if (REDUCER == kIntegerSum || (REDUCER == kPlainSum && !IsFloat(X_TYPE) && p->exact)) {
    const long total = REDUCER == kIntegerSum ? s->integer : (int)s->real[0];
    return FinishIntegerSum(p, total, count, tally.padding);
  }
  if (REDUCER == kPlainSum || REDUCER == kCompensatedSum) {
    return FinishSum(p, s, count, tally.padding);
  }
  if (REDUCER == kProduct) return EncodeReal(p, s->real[0]);
  if (REDUCER == kIntegerProduct) return FinishIntegerProduct(p, s, overflow);
  if (REDUCER == kArgument) return s->position;
  if (REDUCER == kMoments) return FinishMoments(p, s);
  const float sum = s->real[1] + s->real[2];
  if (REDUCER == kScaledExponentials) return EncodeReal(p, s->real[0] + log(sum));
  return EncodeReal(p, s->real[0] * Root(p, FORMULA == kMean ? sum / count : sum));
}

// Writes the `count` neighbouring outputs from `first`.
INLINE void WriteOutputs(const Params* p, global uchar* arena, global const JobParams* job,
                         Index first, const State* states, int count, int spacing, Tally tally) {
  if (REDUCER == kScaledPowers && FORMULA == kNormalizer) {
    // The norm stays in two factors, since it may be past a float's range.
    UNROLL for (int i = 0; i < count; ++i) {
      const State* s = &states[i * spacing];
      const float sum = s->real[1] + s->real[2];
      ((global float2*)(arena + job->norms))[first + i] =
          (float2)(NeedsNoScale(p) ? sum : s->real[0], Root(p, sum));
    }
    return;
  }
  ulong results[LANES_BOUND];
  UNROLL for (int i = 0; i < count; ++i) {
    results[i] = Finish(p, &states[i * spacing], tally, (global int*)(arena + job->overflow));
  }
  StoreResults(p, arena + job->result, first, results, count);
}
