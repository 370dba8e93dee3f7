#include "kernels/cuda/launch.h"

#include <array>

namespace fuseline::gpu {

void enqueue_kernel(const Launch& launch, const Grid& grid, const void* kernel, void** args) {
  cudaFuncAttributes about{};
  check(cudaFuncGetAttributes(&about, kernel), "load a kernel");
  if (grid.shared_bytes > about.maxDynamicSharedSizeBytes) {
    // The limit belongs to the kernel, which other threads launch with other sizes, so all set the same one.
    check(cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize,
                               launch.shared_bytes - kReservedBytes),
          "reserve shared memory");
  }
  std::array<cudaLaunchAttribute, 2> attributes{};
  unsigned count = 0;
  // Code for an older GPU does not wait for the kernel before, even on a GPU that could.
  if (launch.chained && about.ptxVersion >= kFirstWithChaining) {
    attributes[count].id = cudaLaunchAttributeProgrammaticStreamSerialization;
    attributes[count++].val.programmaticStreamSerializationAllowed = 1;
  }
  if (grid.cluster > 1) {
    attributes[count].id = cudaLaunchAttributeClusterDimension;
    attributes[count++].val.clusterDim = {static_cast<unsigned>(grid.cluster), 1, 1};
  }
  const cudaLaunchConfig_t config = {.gridDim = dim3(grid.blocks, grid.rows_of_blocks),
                                     .blockDim = dim3(grid.threads, grid.rows_of_threads),
                                     .dynamicSmemBytes = static_cast<size_t>(grid.shared_bytes),
                                     .stream = launch.stream,
                                     .attrs = attributes.data(),
                                     .numAttrs = count};
  check(cudaLaunchKernelExC(&config, kernel, args), "launch a kernel");
}

}  // namespace fuseline::gpu
