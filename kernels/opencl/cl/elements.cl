// Loads, stores and conversions. Every dtype that x may have is exact as a float.

INLINE int SizeOf(int type) {
  if (type <= kU8) return 1;
  if (type == kI64 || type == kF64) return 8;
  return type == kI32 || type == kF32 ? 4 : 2;
}

INLINE bool IsFloat(int type) { return type >= kF16; }

// One aligned access of 1, 2, 4, 8 or 16 bytes.
INLINE uint4 LoadBytes(global const uchar* at, int bytes) {
  if (bytes == 16) return *(global const uint4*)at;
  if (bytes == 8) return (uint4)(*(global const uint2*)at, 0, 0);
  if (bytes == 4) return (uint4)(*(global const uint*)at, 0, 0, 0);
  return (uint4)(bytes == 2 ? *(global const ushort*)at : *at, 0, 0, 0);
}

INLINE void StoreBytes(global uchar* at, int bytes, uint4 words) {
  if (bytes == 16) *(global uint4*)at = words;
  if (bytes == 8) *(global uint2*)at = words.xy;
  if (bytes == 4) *(global uint*)at = words.x;
  if (bytes == 2) *(global ushort*)at = (ushort)words.x;
  if (bytes == 1) *at = (uchar)words.x;
}

LARGE float Decode(uint4 words, int lane, int type) {
  const int byte = lane * SizeOf(type);
  const uint word = byte < 8 ? (byte < 4 ? words.x : words.y) : (byte < 12 ? words.z : words.w);
  const uint bits = word >> (byte % 4 * 8);
  if (type == kF32) return as_float(bits);
  if (type == kBf16) return as_float(bits << 16);
  if (type == kI8) return as_char((uchar)bits);
  if (type == kU8) return (uchar)bits;
  if (type == kBool) return (uchar)bits != 0;
  if (type == kI16) return as_short((ushort)bits);
  if (type == kU16) return (ushort)bits;
  const ushort stored = (ushort)bits;
  return vload_half(0, (const half*)&stored);
}

INLINE uint4 LoadLanes(global const uchar* data, Index element, int lanes, int type) {
  return LoadBytes(data + (long)element * SizeOf(type), lanes * SizeOf(type));
}

// Many GPUs have no doubles, and NumPy's weights usually are.
INLINE float DecodeWeight(uint4 words, int type) {
  if (type != kF64) return Decode(words, 0, type);
  const ulong fraction = upsample(words.y & 0xFFFFF, words.x);
  const int exponent = words.y >> 20 & 0x7FF;
  if (exponent == 0x7FF && fraction != 0) return NAN;
  const float magnitude = ldexp((float)(fraction | 1UL << 52), exponent - 1075);
  return words.y >> 31 ? -magnitude : magnitude;
}

INLINE float Dequantized(const Params* p, float x) {
  return EXTRAS && !IsFloat(X_TYPE) ? (x - p->zero_point) * p->scale : x;
}

// The Encode functions give a result's bits.
INLINE ulong EncodeInteger(const Params* p, long value) {
  if (RESULT_TYPE == kBool) return value != 0;
  if (RESULT_TYPE == kI64) return value;
  return clamp(value, p->lowest, p->highest) & ((1L << 8 * SizeOf(RESULT_TYPE)) - 1);
}

LARGE ulong EncodeReal(const Params* p, float value) {
  const bool is_nan = isnan(value);
  const uint bits = as_uint(value);
  if (RESULT_TYPE == kF32) return is_nan ? 0x7FC00000 : bits;
  if (RESULT_TYPE == kBf16) return is_nan ? 0x7FC0 : (bits + 0x7FFF + (bits >> 16 & 1)) >> 16;
  if (RESULT_TYPE == kF16) {
    ushort stored;
    vstore_half_rte(value, 0, (half*)&stored);
    return is_nan ? 0x7E00 : stored;
  }
  if (is_nan) return 0;
  if (RESULT_TYPE == kBool) return value != 0;
  if (p->rounding == kNearestEven) value = rint(value);
  if (p->rounding == kNearestAway) value = round(value);
  return EncodeInteger(p, value >= 0x1p63f ? LONG_MAX : (long)max(value, -0x1p63f));
}

// For one of x's own elements, which needs no rounding to stay in its dtype.
INLINE ulong EncodeSelected(const Params* p, float value) {
  const bool stays_a_code = !EXTRAS && !IsFloat(X_TYPE) && RESULT_TYPE == X_TYPE;
  if (!stays_a_code) return EncodeReal(p, value);
  return (int)value & (SizeOf(X_TYPE) == 1 ? 0xFF : 0xFFFF);
}

// Neighbouring results, in as few stores as hold them. `count` is a power of two.
INLINE void StoreResults(const Params* p, global uchar* results, Index first, const ulong* bits,
                         int count) {
  const int size = SizeOf(RESULT_TYPE);
  const int together = count * size < 16 ? count : 16 / size;
  UNROLL for (int start = 0; start < count; start += together) {
    ulong low = 0, high = 0;
    UNROLL for (int i = 0; i < together; ++i) {
      if (i * size < 8) {
        low |= bits[start + i] << 8 * i * size;
      } else {
        high |= bits[start + i] << 8 * (i * size - 8);
      }
    }
    StoreBytes(results + ((long)first + start) * size, together * size,
               as_uint4((ulong2)(low, high)));
  }
}

// The element of a mask or of weights that lines up with an element of the data.
LARGE uint4 LoadOperand(global const struct Operand* operand, global const uchar* buffer,
                         Index element) {
  Index at = 0;
  for (int i = 0; i < operand->rank; ++i) {
    at += PopDigit(&element, operand->sizes[i]) * (Index)operand->strides[i];
  }
  return LoadLanes(buffer + operand->data, at, 1, operand->type);
}

INLINE bool IsNonzero(uint4 words, int type) {
  const ulong sign = IsFloat(type) ? 1UL << (8 * SizeOf(type) - 1) : 0;
  return (upsample(words.y, words.x) & ~sign) != 0;
}
