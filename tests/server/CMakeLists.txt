fuseline_test(server
  SOURCES
    text_test.cc
  LIBRARIES fuseline_server
)

add_executable(faulty_server faulty_server.cc)
target_link_libraries(faulty_server PRIVATE fuseline_commands)
target_compile_options(faulty_server PRIVATE -O0)
use_standard_headers(faulty_server)
