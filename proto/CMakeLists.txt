find_package(Protobuf CONFIG REQUIRED GLOBAL)
find_package(gRPC CONFIG REQUIRED GLOBAL)

# generate(CONTRACT [SERVICE]): adds the messages of CONTRACT.proto to `sources`, and with SERVICE its gRPC classes.
function(generate contract)
  set(stem ${CMAKE_CURRENT_BINARY_DIR}/${contract})
  set(outputs ${stem}.pb.h ${stem}.pb.cc)
  set(plugin "")
  if("SERVICE" IN_LIST ARGN)
    list(APPEND outputs ${stem}.grpc.pb.h ${stem}.grpc.pb.cc)
    set(plugin --grpc_out=${CMAKE_CURRENT_BINARY_DIR} --plugin=protoc-gen-grpc=$<TARGET_FILE:gRPC::grpc_cpp_plugin>)
    # Mostly client stubs, which are slow to optimise.
    set_source_files_properties(${stem}.grpc.pb.cc PROPERTIES COMPILE_OPTIONS -O1)
  endif()
  add_custom_command(
    OUTPUT ${outputs}
    COMMAND protobuf::protoc --proto_path=${CMAKE_CURRENT_SOURCE_DIR} --cpp_out=${CMAKE_CURRENT_BINARY_DIR} ${plugin}
            ${CMAKE_CURRENT_SOURCE_DIR}/${contract}.proto
    DEPENDS ${contract}.proto
    VERBATIM
  )
  set(sources ${sources} ${outputs} PARENT_SCOPE)
endfunction()

set(sources "")
generate(fuseline/v1/inference SERVICE)
generate(grpc/health/v1/health)
generate(inference/kserve)
generate(tei/v1/tei)

fuseline_library(proto ${sources})
target_include_directories(fuseline_proto SYSTEM PUBLIC ${CMAKE_CURRENT_BINARY_DIR})
target_link_libraries(fuseline_proto PUBLIC gRPC::grpc++ protobuf::libprotobuf)
