find_package(Protobuf CONFIG REQUIRED GLOBAL)
find_package(gRPC CONFIG REQUIRED GLOBAL)

set(contract fuseline/v1/inference)
set(generated ${CMAKE_CURRENT_BINARY_DIR}/${contract})
add_custom_command(
  OUTPUT ${generated}.pb.h ${generated}.pb.cc ${generated}.grpc.pb.h ${generated}.grpc.pb.cc
  COMMAND protobuf::protoc --proto_path=${CMAKE_CURRENT_SOURCE_DIR} --cpp_out=${CMAKE_CURRENT_BINARY_DIR}
          --grpc_out=${CMAKE_CURRENT_BINARY_DIR} --plugin=protoc-gen-grpc=$<TARGET_FILE:gRPC::grpc_cpp_plugin>
          ${CMAKE_CURRENT_SOURCE_DIR}/${contract}.proto
  DEPENDS ${contract}.proto
  VERBATIM
)
# The generated sources alone, for tools that read the code without building it.
add_custom_target(fuseline_proto_sources DEPENDS ${generated}.pb.h)

fuseline_library(proto ${generated}.pb.cc ${generated}.grpc.pb.cc)
add_dependencies(fuseline_proto fuseline_proto_sources)
target_include_directories(fuseline_proto SYSTEM PUBLIC ${CMAKE_CURRENT_BINARY_DIR})
target_link_libraries(fuseline_proto PUBLIC gRPC::grpc++ protobuf::libprotobuf)
# Mostly client stubs, which are slow to optimise.
set_source_files_properties(${generated}.grpc.pb.cc PROPERTIES COMPILE_OPTIONS -O1)
