// How each reducer starts, takes an element, and merges two partial results.

// By reducer, `real` holds these. A "pair" is a sum and what rounding has left out of it.
//   kCompensatedSum        the pair of the terms, and that of the weights
//   kMoments               the pairs of the weights, the mean and the squared deviations
//   kScaled...             a scale, the pair of the terms relative to it, and 1 / scale or 0
//   kIntegerProduct        the sign; `integer` is the magnitude, which saturates
//   kArgument, kPick       the element; `position` is its place, or -1
typedef struct {
  float real[6];
  long integer;
  Index position;
  Index count;  // Kept only with EXTRAS. Otherwise the geometry gives it.
} State;

// Kahan's step. An infinite sum has no rounding error, and must not turn into NaN.
INLINE void AddToPair(float* pair, float value, float rest) {
  const float addend = value + (pair[1] + rest);
  const float sum = pair[0] + addend;
  pair[1] = isfinite(sum) ? addend - (sum - pair[0]) : 0;
  pair[0] = sum;
}

INLINE State Identity(const Params* p) {
  State s = {{0, 0, 0, 0, 0, 0}, 0, -1, 0};
  if (REDUCER == kMaximum || REDUCER == kScaledExponentials) s.real[0] = -INFINITY;
  if (REDUCER == kProduct || REDUCER == kIntegerProduct) s.real[0] = 1;
  if (REDUCER == kIntegerProduct) s.integer = 1;
  return s;
}

INLINE float Term(const Params* p, float x) {
  if (TERM == kValue) return x;
  if (TERM == kNegated) return -x;
  if (TERM == kMagnitude) return fabs(x);
  if (TERM == kSquare) return REDUCER == kIntegerSum ? x : x * x;
  if (TERM == kAtLeastEps) return x < p->eps ? p->eps : x;
  return (x != 0) == (TERM == kIsNonzero);
}

LARGE float Raise(const Params* p, float base) {
  if (POWER == 1) return base;
  if (POWER == 2) return base * base;
  return POWER == 3 ? base * base * base : pow(base, p->exponent);
}

LARGE float Root(const Params* p, float sum) {
  if (POWER == 1) return sum;
  return POWER == 2 ? sqrt(sum) : pow(sum, p->root);
}

// Low powers cannot leave a float's range, while the ratio of two elements can.
INLINE bool NeedsNoScale(const Params* p) { return POWER == 0 && p->exponent < 0.5f; }

// The state of a group with one element.
LARGE State Single(const Params* p, float term, float weight, Index position) {
  State s = {{term, 0, 0, 0, 0, 0}, 0, position, 1};
  if (REDUCER == kCompensatedSum && EXTRAS) {
    s.real[0] = term * weight;
    s.real[2] = FORMULA == kOverRootOfCount ? weight * weight : weight;
  } else if (REDUCER == kIntegerSum) {
    s.integer = TERM == kSquare ? (long)(int)term * (int)term : (int)term;
  } else if (REDUCER == kIntegerProduct) {
    s.real[0] = term < 0 ? -1 : 1;
    s.integer = (int)fabs(term);
  } else if (REDUCER == kMoments) {
    s.real[0] = weight;
    s.real[2] = term;
    s.real[4] = term - term;  // NaN unless it is finite.
  } else if (REDUCER == kScaledPowers && NeedsNoScale(p)) {
    s.real[0] = 1;
    s.real[1] = pow(term, p->exponent);
  } else if (REDUCER == kScaledPowers || REDUCER == kScaledExponentials) {
    s.real[1] = 1;
  }
  return s;
}

INLINE void Swap(State* a, State* b) {
  const State held = *a;
  *a = *b;
  *b = held;
}

INLINE bool Beats(const Params* p, const State* b, const State* a) {
  if (a->position < 0 || b->position < 0) return a->position < 0;
  const bool wins_ties = (b->position > a->position) == p->last;
  if (REDUCER == kPick) return wins_ties;
  if (isnan(b->real[0])) return wins_ties || !isnan(a->real[0]);
  return b->real[0] > a->real[0] || (b->real[0] == a->real[0] && wins_ties);
}

// Chan's update. Moving from the heavier mean keeps the error in proportion to the spread.
INLINE void MergeMoments(State* a, State* b) {
  if (fabs(b->real[0]) > fabs(a->real[0])) Swap(a, b);
  const float heavier = a->real[0];
  AddToPair(a->real, b->real[0], b->real[1]);
  const float share = a->real[0] != 0 ? b->real[0] / a->real[0] : 0;
  const float gap = (b->real[2] - a->real[2]) + (b->real[3] - a->real[3]);
  AddToPair(a->real + 2, gap * share, 0);
  AddToPair(a->real + 4, b->real[4] + gap * (gap * share * heavier), b->real[5]);
}

// With slack the scale lags behind the largest element, so that a rising series rescales its sum,
// and rounds it, only now and then.
INLINE void MergeScaled(const Params* p, State* a, State* b, bool slack) {
  const bool powers = REDUCER == kScaledPowers;
  const float bound = !slack ? a->real[0] : powers ? a->real[0] * p->slack : a->real[0] + p->slack;
  const bool keeps_inverse = powers && POWER != 0 && slack;
  if (keeps_inverse && b->real[0] <= bound && a->real[3] != 0) {
    AddToPair(a->real + 1, Raise(p, b->real[0] * a->real[3]), 0);  // The usual case: no division.
    return;
  }
  if (b->real[0] > bound || b->real[0] == INFINITY) Swap(a, b);
  float factor = 1;
  if (b->real[0] != a->real[0]) {
    factor = powers ? Raise(p, b->real[0] / a->real[0]) : exp(b->real[0] - a->real[0]);
  }
  AddToPair(a->real + 1, b->real[1] * factor, b->real[2] * factor);
  if (keeps_inverse) a->real[3] = a->real[0] > 1e-30f && a->real[0] < 1e30f ? 1 / a->real[0] : 0;
}

// For kMaximum and kPlainSum, whose state is one float.
INLINE float MergePlain(const Params* p, float a, float b) {
  if (REDUCER == kPlainSum) return a + b;
  return b > a || (IsFloat(X_TYPE) && isnan(b)) ? b : a;
}

LARGE void Merge(const Params* p, State* a, State b, bool b_is_single) {
  const Index count = a->count + b.count;
  if (REDUCER == kMaximum || REDUCER == kPlainSum) {
    a->real[0] = MergePlain(p, a->real[0], b.real[0]);
  } else if (REDUCER == kCompensatedSum) {
    AddToPair(a->real, b.real[0], b.real[1]);
    if (EXTRAS) AddToPair(a->real + 2, b.real[2], b.real[3]);
  } else if (REDUCER == kIntegerSum) {
    a->integer += b.integer;
  } else if (REDUCER == kProduct) {
    a->real[0] *= b.real[0];
  } else if (REDUCER == kIntegerProduct) {
    const ulong left = a->integer;
    a->real[0] *= b.real[0];
    a->integer = mul_hi(left, (ulong)b.integer) != 0 ? ULONG_MAX : left * b.integer;
  } else if (REDUCER == kArgument || REDUCER == kPick) {
    if (Beats(p, &b, a)) *a = b;
  } else if (REDUCER == kMoments) {
    MergeMoments(a, &b);
  } else {
    MergeScaled(p, a, &b, b_is_single);
  }
  a->count = count;
}
