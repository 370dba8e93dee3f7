# Only Boost's headers are used, and a package of those alone has no CMake files.
find_path(BOOST_INCLUDE_DIR boost/beast/http/parser.hpp REQUIRED)

# Each group is one unity file, since most of the compile time goes to the same headers.
set(beast connection.cc connection_count.cc http1.cc http2_refusal.cc http_server.cc wire.cc)
set(json json_fault.cc json_reader.cc json_writer.cc)
set(routes
  cohere_routes.cc
  errors.cc
  exchange.cc
  native_routes.cc
  openai_routes.cc
  proto_json.cc
  public_routes.cc
  router.cc
  tei_fields.cc
  tei_info_routes.cc
  tei_routes.cc
)
fuseline_library(http ${beast} ${json} ${routes})
set_target_properties(fuseline_http PROPERTIES UNITY_BUILD ON UNITY_BUILD_MODE GROUP)
foreach(group beast json routes)
  set_source_files_properties(${${group}} PROPERTIES UNITY_GROUP ${group})
endforeach()

target_include_directories(fuseline_http SYSTEM PRIVATE ${BOOST_INCLUDE_DIR})
target_compile_definitions(fuseline_http PRIVATE BOOST_ASIO_NO_DEPRECATED)
target_link_libraries(fuseline_http PUBLIC fuseline_server PRIVATE fuseline_proto absl::strings OpenSSL::SSL)
# GCC takes a file in a unity build for a header.
target_compile_options(fuseline_http PRIVATE $<$<CXX_COMPILER_ID:GNU>:-Wno-subobject-linkage>)
