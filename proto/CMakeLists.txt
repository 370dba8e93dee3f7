find_package(Protobuf CONFIG REQUIRED GLOBAL)
find_package(gRPC CONFIG REQUIRED GLOBAL)

# Adds the messages of CONTRACT.proto to `sources`. No service classes are made, since they are slow to compile: the
# server binds methods by their descriptors.
function(generate contract)
  set(stem ${CMAKE_CURRENT_BINARY_DIR}/${contract})
  set(outputs ${stem}.pb.h ${stem}.pb.cc)
  add_custom_command(
    OUTPUT ${outputs}
    COMMAND protobuf::protoc --proto_path=${CMAKE_CURRENT_SOURCE_DIR} --cpp_out=${CMAKE_CURRENT_BINARY_DIR}
            ${CMAKE_CURRENT_SOURCE_DIR}/${contract}.proto
    DEPENDS ${contract}.proto
    VERBATIM
  )
  set(sources ${sources} ${outputs} PARENT_SCOPE)
endfunction()

set(sources "")
generate(fuseline/v1/inference)
generate(grpc/health/v1/health)
generate(inference/kserve)
generate(tei/v1/tei)

fuseline_library(proto ${sources})
set_target_properties(fuseline_proto PROPERTIES UNITY_BUILD OFF)  # protoc gives each file the same names.
target_include_directories(fuseline_proto SYSTEM PUBLIC ${CMAKE_CURRENT_BINARY_DIR})
target_link_libraries(fuseline_proto PUBLIC gRPC::grpc++ protobuf::libprotobuf)
