fuseline_library(bench kernel_cases.cc model_cases.cc normals.cc suite.cc)
target_link_libraries(fuseline_bench PRIVATE fuseline_models)
# Most of these files' compile time goes to the same standard headers.
set_target_properties(fuseline_bench PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
