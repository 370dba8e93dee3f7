find_package(CLI11 CONFIG REQUIRED)
find_package(nlohmann_json CONFIG REQUIRED)

# The two parsers run once and are slow to optimise. They are linked last, so that the linker keeps the
# optimised copy of any template that they share with the rest.
fuseline_library(cli_parsers
  command_line.cc
  config_file.cc
)
target_compile_options(fuseline_cli_parsers PRIVATE -O0)
target_link_libraries(fuseline_cli_parsers PRIVATE fuseline_base CLI11::CLI11 nlohmann_json::nlohmann_json)

fuseline_library(commands
  check.cc
  download.cc
  example_call.cc
  health.cc
  listeners.cc
  loading.cc
  resolve.cc
  serve.cc
  settings.cc
  stop_signal.cc
  tei_flags.cc
  tei_model.cc
  tune.cc
  tuning_file.cc
  values.cc
)
target_link_libraries(fuseline_commands PUBLIC fuseline_http fuseline_ui fuseline_server fuseline_hub fuseline_bench fuseline_bench_serve fuseline_check fuseline_cli_parsers)
set_target_properties(fuseline_commands fuseline_cli_parsers PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
target_compile_options(fuseline_commands PRIVATE $<$<CONFIG:Release>:-Og>)

add_executable(fuseline main.cc)
target_link_libraries(fuseline PRIVATE fuseline_commands)
target_compile_options(fuseline PRIVATE $<$<CONFIG:Release>:-Og>)
