// The atomics of OpenCL C 2.0 in terms of those of 1.2, which are all that Oclgrind has. This precedes a kernel's source.
// An order other than relaxed becomes a fence, which marks the kernel as one whose work-groups may signal to each other.

// tuner_plain(p) is a pointer to an atomic_int or atomic_uint, as one to a plain integer.
#define TUNER_PLAIN(SPACE, TYPE) \
  static __attribute__((overloadable)) volatile SPACE TYPE *tuner_plain(volatile SPACE atomic_##TYPE *p) { \
    return (volatile SPACE TYPE *)p; \
  }
TUNER_PLAIN(global, int) TUNER_PLAIN(global, uint) TUNER_PLAIN(local, int) TUNER_PLAIN(local, uint)

// Makes a call, after a fence unless the order is relaxed.
#define TUNER_ORDERED(order, call) ((order) == memory_order_relaxed ? (void)0 : mem_fence(CLK_GLOBAL_MEM_FENCE), call)
// An explicit form has an order, and perhaps a scope after it.
#define TUNER_FIRST(order, ...) order

#define atomic_init(p, v) (*tuner_plain(p) = (v))
#define atomic_work_item_fence(flags, order, scope) mem_fence(flags)
#define atomic_load(p) atomic_load_explicit(p, memory_order_seq_cst)
#define atomic_load_explicit(p, ...) atomic_fetch_or_explicit(p, 0, __VA_ARGS__)
#define atomic_store atomic_exchange
#define atomic_store_explicit atomic_exchange_explicit

#define TUNER_UPDATE(name, p, v, ...) TUNER_ORDERED(TUNER_FIRST(__VA_ARGS__, 0), name(tuner_plain(p), v))
#define atomic_exchange(p, v) TUNER_UPDATE(atomic_xchg, p, v, memory_order_seq_cst)
#define atomic_exchange_explicit(...) TUNER_UPDATE(atomic_xchg, __VA_ARGS__)
#define atomic_fetch_add(p, v) TUNER_UPDATE(atomic_add, p, v, memory_order_seq_cst)
#define atomic_fetch_add_explicit(...) TUNER_UPDATE(atomic_add, __VA_ARGS__)
#define atomic_fetch_sub(p, v) TUNER_UPDATE(atomic_sub, p, v, memory_order_seq_cst)
#define atomic_fetch_sub_explicit(...) TUNER_UPDATE(atomic_sub, __VA_ARGS__)
#define atomic_fetch_or(p, v) TUNER_UPDATE(atomic_or, p, v, memory_order_seq_cst)
#define atomic_fetch_or_explicit(...) TUNER_UPDATE(atomic_or, __VA_ARGS__)
#define atomic_fetch_and(p, v) TUNER_UPDATE(atomic_and, p, v, memory_order_seq_cst)
#define atomic_fetch_and_explicit(...) TUNER_UPDATE(atomic_and, __VA_ARGS__)
#define atomic_fetch_xor(p, v) TUNER_UPDATE(atomic_xor, p, v, memory_order_seq_cst)
#define atomic_fetch_xor_explicit(...) TUNER_UPDATE(atomic_xor, __VA_ARGS__)
#define atomic_fetch_min(p, v) TUNER_UPDATE(atomic_min, p, v, memory_order_seq_cst)
#define atomic_fetch_min_explicit(...) TUNER_UPDATE(atomic_min, __VA_ARGS__)
#define atomic_fetch_max(p, v) TUNER_UPDATE(atomic_max, p, v, memory_order_seq_cst)
#define atomic_fetch_max_explicit(...) TUNER_UPDATE(atomic_max, __VA_ARGS__)

// The value that was found goes into *expected, and the result says whether it was the expected one.
#define atomic_compare_exchange_strong_explicit(p, expected, v, order, ...) ({ \
  const __typeof__(*(expected)) tuner_guess = *(expected); \
  (*(expected) = TUNER_ORDERED(order, atomic_cmpxchg(tuner_plain(p), tuner_guess, v))) == tuner_guess; \
})
#define atomic_compare_exchange_strong(p, expected, v) \
  atomic_compare_exchange_strong_explicit(p, expected, v, memory_order_seq_cst, 0)
#define atomic_compare_exchange_weak atomic_compare_exchange_strong
#define atomic_compare_exchange_weak_explicit atomic_compare_exchange_strong_explicit
