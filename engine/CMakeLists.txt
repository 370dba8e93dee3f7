fuseline_library(engine
  call_state.cc
  engine.cc
  executor.cc
  image_feeder.cc
  loaded_model.cc
  routing.cc
  tasks.cc
  text_inputs.cc
)
target_link_libraries(fuseline_engine PUBLIC fuseline_models fuseline_preprocess fuseline_scheduler)
# Most of these files' compile time goes to the same standard headers.
set_target_properties(fuseline_engine PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
