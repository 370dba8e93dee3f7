# Writes the tiny checkpoints of these tests and the engine's.
add_library(tiny_models STATIC tiny_models.cc)
target_link_libraries(tiny_models PUBLIC fuseline_base)
target_compile_options(tiny_models PRIVATE -O0)
use_standard_headers(tiny_models)

fuseline_test(models
  SOURCES checkpoint_test.cc configs_test.cc families_test.cc generative_test.cc passes_test.cc
  LIBRARIES fuseline_models tiny_models
)

add_executable(torch_file_tool torch_file_tool.cc)
target_link_libraries(torch_file_tool PRIVATE fuseline_models)

add_executable(pass_tool pass_tool.cc)
target_link_libraries(pass_tool PRIVATE fuseline_models)
