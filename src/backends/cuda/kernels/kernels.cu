// Every kernel, as one unit, since nvcc takes longer over the headers than over most of them.

#include "backends/cuda/kernels/adapters.cuh"
#include "backends/cuda/kernels/attention.cuh"
#include "backends/cuda/kernels/attention_decoding.cuh"
#include "backends/cuda/kernels/best_logits.cuh"
#include "backends/cuda/kernels/block_choice.cuh"
#include "backends/cuda/kernels/convolution.cuh"
#include "backends/cuda/kernels/experts.cuh"
#include "backends/cuda/kernels/product_bytes.cuh"
#include "backends/cuda/kernels/product_halves.cuh"
#include "backends/cuda/kernels/product_strips.cuh"
#include "backends/cuda/kernels/rows.cuh"
#include "backends/cuda/kernels/scan.cuh"
