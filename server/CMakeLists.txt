find_package(OpenSSL REQUIRED)
find_package(prometheus-cpp CONFIG REQUIRED)
find_package(spdlog CONFIG REQUIRED)

set(grpc
  grpc/exchange.cc
  grpc/grpc_server.cc
  grpc/kserve_request.cc
  grpc/kserve_service.cc
  grpc/kserve_tensor.cc
  grpc/native_service.cc
  grpc/open_calls.cc
  grpc/stream.cc
  grpc/tei_service.cc
  grpc/transport.cc
)
fuseline_library(server
  ${grpc}
  address.cc
  escape.cc
  gateway.cc
  log.cc
  metrics.cc
  metrics_server.cc
  native_messages.cc
  process_metrics.cc
  tei.cc
  tls.cc
  vacancies.cc
  version.cc
  wire_checks.cc
)
target_link_libraries(fuseline_server
  PUBLIC fuseline_engine
  PRIVATE fuseline_proto gRPC::grpc++_reflection utf8_range::utf8_validity absl::log_globals absl::log_initialize
          absl::log_sink_registry OpenSSL::SSL prometheus-cpp::core spdlog::spdlog
)
set_source_files_properties(version.cc PROPERTIES COMPILE_DEFINITIONS FUSELINE_VERSION="${PROJECT_VERSION}")
# Most of these files' compile time goes to the same headers.
set_target_properties(fuseline_server PROPERTIES UNITY_BUILD ON UNITY_BUILD_MODE GROUP)
set_source_files_properties(${grpc} native_messages.cc wire_checks.cc PROPERTIES UNITY_GROUP grpc)
set_source_files_properties(address.cc escape.cc gateway.cc log.cc metrics.cc metrics_server.cc process_metrics.cc tei.cc
  tls.cc vacancies.cc PROPERTIES UNITY_GROUP rest)
# GCC takes a file in a unity build for a header.
target_compile_options(fuseline_server PRIVATE $<$<CXX_COMPILER_ID:GNU>:-Wno-subobject-linkage>)

add_subdirectory(http)
add_subdirectory(ui)
