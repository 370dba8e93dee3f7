fuseline_library(scheduler
  admission.cc
  backlog.cc
  lane.cc
  scheduler.cc
)
target_link_libraries(fuseline_scheduler PUBLIC fuseline_base)
set_target_properties(fuseline_scheduler PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
