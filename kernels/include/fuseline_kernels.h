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

/* "cuda" or "hip": whose pointers and streams this build takes. */
const char* fuseline_runtime(void);

/* Values of a field named `type`. */
enum {
  FUSELINE_FP16 = 1,
  FUSELINE_BF16 = 2,
  FUSELINE_FP32 = 3,
  FUSELINE_BOOL = 4,
  FUSELINE_INT8 = 5,
  FUSELINE_FP8 = 6 /* E4M3 */
};

/* Values of a field named `activation`. */
enum {
  FUSELINE_GELU = 1,
  FUSELINE_GELU_TANH = 2,
  FUSELINE_QUICK_GELU = 3,
  FUSELINE_SILU = 4,
  FUSELINE_RELU = 5,
  FUSELINE_TANH = 6
};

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
 * most 128, or 160 on AMD GPUs. The same call gives the same bits. A query whose whole row of the mask is the
 * lowest bf16 or fp32 number adds `keys` times too much, as its log-sum-exp has lost their count; use minus
 * infinity. */
FuselineStatus fuseline_attention_backward(const FuselineAttention* op,
                                           const FuselineAttentionGradients* gradients, void* stream);

/* Rows that each start at a multiple of 16 bytes, and own what follows them up to the next such multiple: a
 * result may overwrite that, and an operand may hold anything there. */
typedef struct {
  void* data;
  int32_t stride;
} FuselineRows;

/* The weights of a linear layer or a convolution, as PyTorch orders them: [outputs, inputs, height, width].
 */
typedef struct {
  size_t struct_size;
  const void* weight;
  const void* bias; /* Optional: [outputs]. */
  int64_t output_stride, input_stride, y_stride, x_stride;
  int32_t outputs, inputs;
  int32_t height, width; /* 0 for 1. */
  int32_t type;          /* Of both: fp16 or bf16. */
  int32_t byte_type;     /* For a linear layer: int8 or FP8 to quantise them, with a scale an output; or 0. */
} FuselineWeights;

/* Products take their weights packed, into `fuseline_packed_bytes` at a multiple of 16. The layout may change
 * with the library's version, so do not store it. The size is 0, with a last error, for invalid weights. */
size_t fuseline_packed_bytes(const FuselineWeights* weights);
FuselineStatus fuseline_pack_weights(const FuselineWeights* weights, void* packed, void* stream);

/* out = activation(x * weights^T + bias) + residual, with sums in fp32. */
typedef struct {
  size_t struct_size;
  FuselineRows x, out;
  FuselineRows residual; /* Optional. */
  const void* packed;
  const float* x_scales; /* With `byte_type`: as `fuseline_layer_norm_quantize` makes them. */
  int32_t rows, inputs, outputs;
  int32_t type;       /* fp16 or bf16. */
  int32_t byte_type;  /* Of x and the weights, or 0 for `type`. Not on AMD GPUs; FP8 needs sm_89. */
  int32_t activation; /* Or 0. */
} FuselineLinear;

FuselineStatus fuseline_linear(const FuselineLinear* op, void* stream);

/* bytes = LayerNorm(x) / scale, where a row's scale brings its largest magnitude to the top of the type: 127,
 * or 448. Not on AMD GPUs. */
typedef struct {
  size_t struct_size;
  FuselineRows x, bytes;
  const float* weight; /* [columns], at a multiple of 16 bytes. Null for no norm: x itself is quantised. */
  const float* bias;   /* Optional, and the same. */
  float* scales;       /* One a row, at a multiple of 16 bytes, with room up to a multiple of 256 rows. */
  int32_t rows;
  int32_t columns;   /* At most 16,384. */
  int32_t type;      /* Of x: fp16 or bf16. */
  int32_t byte_type; /* int8 or FP8. */
  float epsilon;
} FuselineLayerNormQuantize;

FuselineStatus fuseline_layer_norm_quantize(const FuselineLayerNormQuantize* op, void* stream);

/* How a convolution moves along one axis. 0 stands for 1 in `size`, `stride` and `dilation`. */
typedef struct {
  int32_t pixels; /* Of the input. */
  int32_t size, stride, dilation;
  int32_t before, after; /* Pixels of zeros. */
} FuselineAxis;

/* out = conv2d(x) + bias + residual. Pictures have their channels last: a row a pixel, line after line, and
 * picture after picture. Not on AMD GPUs. */
typedef struct {
  size_t struct_size;
  FuselineRows x, out;
  FuselineRows residual; /* Optional. */
  const void* packed;
  FuselineAxis down, across;
  int32_t batch, inputs, outputs;
  int32_t type;      /* fp16 or bf16. */
  int32_t upsamples; /* If not 0, each pixel of x stands for 2 by 2, before the padding. */
} FuselineConv2d;

FuselineStatus fuseline_conv2d(const FuselineConv2d* op, void* stream);

/* out = activation(GroupNorm(x)), for pictures with their channels last. */
typedef struct {
  size_t struct_size;
  FuselineRows x, out;
  const float* weight; /* [channels] */
  const float* bias;   /* Optional. */
  void* scratch;       /* Of `fuseline_group_norm_scratch_bytes`, at a multiple of 16. */
  int32_t batch, pixels;
  int32_t channels; /* At most 4,096. */
  int32_t groups;
  int32_t type;       /* fp16 or bf16. */
  int32_t activation; /* 0 or SiLU. */
  float epsilon;
} FuselineGroupNorm;

size_t fuseline_group_norm_scratch_bytes(int32_t channels, int32_t groups);
FuselineStatus fuseline_group_norm(const FuselineGroupNorm* op, void* stream);

#ifdef __cplusplus
}
#endif
/* NOLINTEND(modernize-*, performance-enum-size, readability-identifier-naming) */

#endif
