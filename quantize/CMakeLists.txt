fuseline_library(quantize
  layers.cc
  smoothing.cc
)
target_link_libraries(fuseline_quantize PUBLIC fuseline_models)
# Most of these files' compile time goes to the same standard headers.
set_target_properties(fuseline_quantize PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
