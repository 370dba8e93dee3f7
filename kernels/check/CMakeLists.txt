fuseline_library(check
  answers.cc attention_cases.cc bytes_cases.cc bytes_chain_cases.cc calibration.cc cases.cc chain_cases.cc
  check.cc crop_cases.cc gate_rotary_cases.cc layer_cases.cc linear_cases.cc norm_kind_cases.cc problem.cc
  row_cases.cc
)
target_link_libraries(fuseline_check PUBLIC fuseline_kernels)
# Only tests use it, so a build of the server leaves it out.
set_target_properties(fuseline_check PROPERTIES EXCLUDE_FROM_ALL TRUE)
