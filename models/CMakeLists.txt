find_package(nlohmann_json CONFIG REQUIRED)

fuseline_library(models
  bert.cc
  checkpoint.cc
  config.cc
  encoder.cc
  image_processor.cc
  labels.cc
  model.cc
  precision.cc
  sentence_modules.cc
  text_rules.cc
  vit.cc
)
target_link_libraries(fuseline_models PUBLIC fuseline_kernels PRIVATE nlohmann_json::nlohmann_json)
# Most of these files' compile time goes to the same standard headers.
set_target_properties(fuseline_models PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
