/* Latency buckets, shared by BPF and user space: 16 for each power of two, exact below 32. */
#pragma once

#define BUCKET_SUB_BITS 4
#define BUCKET_COUNT ((64 - BUCKET_SUB_BITS + 1) << BUCKET_SUB_BITS)

/* No branch and no loop, for the oldest verifier. */
static inline __attribute__((always_inline)) unsigned long long bucket_of(unsigned long long value)
{
    unsigned long long bits = value >> (BUCKET_SUB_BITS + 1);

    bits |= bits >> 1;
    bits |= bits >> 2;
    bits |= bits >> 4;
    bits |= bits >> 8;
    bits |= bits >> 16;
    bits |= bits >> 32;
    unsigned long long shift = __builtin_popcountll(bits);
    return (shift << BUCKET_SUB_BITS) + (value >> shift);
}

/* The least value in a bucket. */
static inline unsigned long long bucket_floor(unsigned long long bucket)
{
    unsigned long long octave = bucket >> BUCKET_SUB_BITS;
    unsigned long long shift = octave ? octave - 1 : 0;

    return (bucket - (shift << BUCKET_SUB_BITS)) << shift;
}
