# The table of cases, and all that runs cases: the check at start-up, `fuseline check` and the tuner.
fuseline_library(check answers.cc calibration.cc check.cc problem.cc rehearsal.cc stand_in.cc)
target_link_libraries(fuseline_check PUBLIC fuseline_kernels)

# These have no loops over numbers, so optimising them would only cost build time.
add_library(fuseline_check_cold OBJECT
  attention_cases.cc bytes_cases.cc bytes_chain_cases.cc cases.cc chain_cases.cc crop_cases.cc excerpt.cc
  gate_rotary_cases.cc generation_cases.cc isolation.cc layer_cases.cc linear_cases.cc norm_kind_cases.cc
  picture_cases.cc row_cases.cc self_check.cc table_run.cc ../tuning/convolutions.cc ../tuning/findings.cc
  ../tuning/race.cc ../tuning/steering.cc ../tuning/tuner.cc
)
target_link_libraries(fuseline_check_cold PRIVATE fuseline_base)
target_compile_options(fuseline_check_cold PRIVATE $<$<CONFIG:Release>:-Og>)
use_standard_headers(fuseline_check_cold)
target_sources(fuseline_check PRIVATE $<TARGET_OBJECTS:fuseline_check_cold>)

# Most of these files' compile time goes to the same standard headers.
set_target_properties(fuseline_check fuseline_check_cold PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
