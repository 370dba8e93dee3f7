# It finds messages only by name, so the linker would leave their objects in the library.
add_executable(soak_client grpc_connection.cc http_connection.cc soak_client.cc $<TARGET_OBJECTS:fuseline_proto>)
target_link_libraries(soak_client PRIVATE example_calls)
set_target_properties(soak_client PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
# Its time is spent inside gRPC and the kernel.
target_compile_options(soak_client PRIVATE -O0)
use_standard_headers(soak_client)
