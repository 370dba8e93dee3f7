fuseline_library(engine
  batching.cc
  call_state.cc
  decode_call.cc
  embed_call.cc
  engine.cc
  entities.cc
  executor.cc
  footprint.cc
  generate_call.cc
  generation_feed.cc
  image_decoder.cc
  image_feeder.cc
  loaded_model.cc
  model_loader.cc
  picture_calls.cc
  quantizer.cc
  routing.cc
  samples.cc
  score_calls.cc
  tag_call.cc
  text_inputs.cc
  tokenize_call.cc
  vector_format.cc
  watchdog.cc
)
target_link_libraries(fuseline_engine PUBLIC fuseline_models fuseline_preprocess fuseline_quantize fuseline_scheduler
  PRIVATE fuseline_check)
# Most of these files' compile time goes to the same standard headers.
set_target_properties(fuseline_engine PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
