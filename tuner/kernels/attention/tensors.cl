// The tensors of attention, as every design reads them.
//
//   q, y   [batch, queries, HEADS, HEAD_SIZE]
//   k, v   [batch, keys, KV_HEADS, HEAD_SIZE]
//   qkv    [batch, queries, HEADS + 2 * KV_HEADS, HEAD_SIZE], in place of q, k and v where PACKED
//   mask   absent where MASK is 0, [batch, keys] where it is 1, and [batch, queries, keys] where it is 2
//
// CAUSAL       1: query i sees the keys up to i + keys - queries
// FLOAT_MASK   1: the mask is float, though the other tensors are half
//
// HEAD_SIZE is a multiple of 8, so every head is aligned for vectors of 8.
// The macros below are for a function that has INPUT_PARAMETERS.

#pragma once

#include "../common/storage.cl"

#define MASK_OF_KEYS (MASK == 1)
#define FULL_MASK (MASK == 2)
// The heads that share a key head.
#define GROUP (HEADS / KV_HEADS)

// A pitch is the elements from one query, or key, to the next.
#define Y_PITCH (HEADS * HEAD_SIZE)
#if PACKED
#define OPERAND_PARAMETERS const global storage *restrict qkv
#define OPERAND_ARGUMENTS qkv
#define Q_PITCH ((HEADS + 2 * KV_HEADS) * HEAD_SIZE)
#define KV_PITCH Q_PITCH
#define Q_START qkv
#define K_START (qkv + HEADS * HEAD_SIZE)
#define V_START (qkv + (HEADS + KV_HEADS) * HEAD_SIZE)
#else
#define OPERAND_PARAMETERS \
  const global storage *restrict q, const global storage *restrict k, const global storage *restrict v
#define OPERAND_ARGUMENTS q, k, v
#define Q_PITCH Y_PITCH
#define KV_PITCH (KV_HEADS * HEAD_SIZE)
#define Q_START q
#define K_START k
#define V_START v
#endif

#if FLOAT_MASK
#define mask_storage float
#else
#define mask_storage storage
#endif
#define read_mask(p) READ_AS(mask_storage, p)

#if MASK
#define MASK_PARAMETER const global mask_storage *restrict mask,
#define MASK_ARGUMENT mask,
#else
#define MASK_PARAMETER
#define MASK_ARGUMENT
#endif

#define INPUT_PARAMETERS OPERAND_PARAMETERS, MASK_PARAMETER int batches, int queries, int keys, float scale
#define INPUT_ARGUMENTS OPERAND_ARGUMENTS, MASK_ARGUMENT batches, queries, keys, scale

// Pointers to one head of a query or a key, and to the mask of a query's first key.
#define Q_AT(batch, query, head) (Q_START + (((batch) * queries + (query)) * Q_PITCH + (head) * HEAD_SIZE))
#define K_AT(batch, key, kv_head) (K_START + (((batch) * keys + (key)) * KV_PITCH + (kv_head) * HEAD_SIZE))
#define V_AT(batch, key, kv_head) (V_START + (((batch) * keys + (key)) * KV_PITCH + (kv_head) * HEAD_SIZE))
#define Y_AT(batch, query, head) (y + (((batch) * queries + (query)) * Y_PITCH + (head) * HEAD_SIZE))
#define MASK_AT(batch, query) (mask + (FULL_MASK ? (batch) * queries + (query) : (batch)) * keys)

// How many keys a query sees. Where there are more queries than keys, it can be 0 or less.
#define KEYS_SEEN(query) (CAUSAL ? (query) + 1 + keys - queries : keys)

// A key head serves one *row* of scores for each query in each head of its group. Rows that are computed together share
// their reads of k and v. They are numbered query by query, so that neighbours see nearly the same keys.
#define ALL_ROWS (queries * GROUP)
#define QUERY_OF(row) ((row) / GROUP)
#define HEAD_OF(row, kv_head) ((kv_head) * GROUP + (row) % GROUP)

// A running softmax keeps a row's *peak*, which is its highest score so far; the *total* of its weights, which are
// exp(score - peak); and the *sums* of v under those weights.
// The peak starts finite, so that a score of -infinity always weighs 0 and never makes a NaN.
#define NO_PEAK (-FLT_MAX)
// The factor that turns a row's sums into y. A row's peak weighs 1, so only a row with no key has a smaller total.
#define FACTOR_OF(total) (1.0f / fmax(total, 0.5f))
