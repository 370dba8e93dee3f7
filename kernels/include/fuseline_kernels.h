/* Fuseline's kernels as a C library. See docs/library.md.
 *
 * A call only enqueues work on the caller's stream, on the thread's current GPU, so a graph may capture it.
 * Begin each struct as zeros, and set `struct_size` to its sizeof: later versions add fields only at the end.
 * Strides count elements. */
#ifndef FUSELINE_KERNELS_H
#define FUSELINE_KERNELS_H

/* NOLINTBEGIN(modernize-*, performance-enum-size, readability-identifier-naming): this is C. */
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef enum {
  FUSELINE_OK = 0,
  FUSELINE_INVALID_ARGUMENT = 1, /* Nothing was enqueued. */
  FUSELINE_UNSUPPORTED = 2,      /* Valid, but this build has no kernel for it. */
  FUSELINE_FAILED = 3            /* There is no GPU, or it refused the launch. */
} FuselineStatus;

/* Why this thread's last call failed. Valid until its next call. */
const char* fuseline_last_error(void);

/* Values of a field named `type`. */
enum { FUSELINE_FP16 = 1, FUSELINE_BF16 = 2, FUSELINE_FP32 = 3, FUSELINE_BOOL = 4 };

/* In place: sum = x + residual, kept in fp32; residual = sum; x = sum / sqrt(mean of its squares + epsilon) *
 * weight. Pointers need only an element's alignment, but multiples of 16 bytes are faster. */
typedef struct {
  size_t struct_size;
  void* x;            /* [rows, columns] */
  void* residual;     /* The same, with the same stride. */
  const void* weight; /* [columns] */
  int32_t rows;
  int32_t columns; /* At most 16,384. */
  int32_t stride;  /* From row to row; 0 for `columns`. */
  int32_t type;    /* Of all three: fp16 or bf16. */
  float epsilon;
  int32_t gemma; /* If not 0, multiply by 1 + weight. */
} FuselineAddRmsNorm;

FuselineStatus fuseline_add_rms_norm(const FuselineAddRmsNorm* op, void* stream);

/* [batch, heads, rows, head_size], with neighbouring columns. Every row starts at a multiple of 16 bytes. */
typedef struct {
  void* data;
  int64_t batch_stride, head_stride;
  int64_t row_stride; /* From 0 to 2^23. */
} FuselineHeads;

/* [batch, heads, queries, keys], with any strides: 0 repeats it along that axis. */
typedef struct {
  const void* data; /* Null for no mask. */
  int64_t batch_stride, head_stride, query_stride, key_stride;
  int32_t type; /* Bytes that are 0 for a key to leave out; or fp32 or the op's type, added to the scores. */
} FuselineMask;

/* out = softmax(scale * q * k^T + mask) * v. A query that is left no key gives zeros. */
typedef struct {
  size_t struct_size;
  FuselineHeads q, k, v, out;
  FuselineMask mask;
  float* log_sum_exp; /* Optional result: dense [batch, heads, queries]. Minus infinity with no key. */
  int32_t batch, heads, queries, keys;
  int32_t key_heads; /* Head h reads key head h / (heads / key_heads). 0 for `heads`. */
  int32_t head_size; /* A multiple of 8, up to 256. */
  int32_t type;      /* fp16 or bf16. */
  float scale;       /* 0 for 1 / sqrt(head_size). */
  int32_t causal;    /* If not 0, query i sees no key after key i. */
  int32_t window;    /* If not 0, query i sees key j only where |i - j| < window. */
} FuselineAttention;

FuselineStatus fuseline_attention(const FuselineAttention* op, void* stream);

/* The gradients of the four, in their shapes. */
typedef struct {
  size_t struct_size;
  FuselineHeads out;     /* Read. */
  FuselineHeads q, k, v; /* Written. */
  float* scratch;        /* As large as `log_sum_exp`. */
} FuselineAttentionGradients;

/* `op` is as the forward call had it, with the `out` and `log_sum_exp` that it made, and a head size of at
 * most 160. The same call gives the same bits. */
FuselineStatus fuseline_attention_backward(const FuselineAttention* op,
                                           const FuselineAttentionGradients* gradients, void* stream);

#ifdef __cplusplus
}
#endif
/* NOLINTEND(modernize-*, performance-enum-size, readability-identifier-naming) */

#endif
