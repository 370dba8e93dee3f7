if(FUSELINE_SANITIZER)
  fuseline_library(bench no_bench.cc)
  add_library(fuseline_bench_serve ALIAS fuseline_bench)
  return()
endif()

fuseline_library(bench generative_cases.cc kernel_cases.cc model_cases.cc normals.cc suite.cc)
target_link_libraries(fuseline_bench PRIVATE fuseline_models fuseline_quantize)
target_compile_definitions(fuseline_bench PRIVATE $<$<BOOL:${FUSELINE_CUDA}>:FUSELINE_CUDA>)
# Most of these files' compile time goes to the same standard headers.
set_target_properties(fuseline_bench PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)

# The load generator stands apart, so that the other benchmarks need no gRPC.
find_path(BOOST_INCLUDE_DIR boost/beast/http/parser.hpp REQUIRED)
fuseline_library(bench_serve
  serve_client.cc
  serve_grpc.cc
  serve_http.cc
  serve_inputs.cc
  serve_json.cc
  serve_kserve.cc
  serve_load.cc
  serve_native.cc
  serve_report.cc
  serve_samples.cc
  serve_tei_grpc.cc
  serve_workload.cc
)
target_link_libraries(fuseline_bench_serve
  PRIVATE fuseline_hub fuseline_proto fuseline_server utf8_range::utf8_validity)
target_include_directories(fuseline_bench_serve SYSTEM PRIVATE ${BOOST_INCLUDE_DIR})
set_target_properties(fuseline_bench_serve PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
# Its time is spent inside gRPC and the kernel, so more optimisation would only cost build time.
target_compile_options(fuseline_bench_serve PRIVATE $<$<CONFIG:Release>:-O1>
  $<$<CXX_COMPILER_ID:GNU>:-Wno-subobject-linkage>)

add_executable(deterministic_bench EXCLUDE_FROM_ALL deterministic_bench.cc)
target_link_libraries(deterministic_bench PRIVATE fuseline_check)
