fuseline_library(scheduler
  admission.cc
  backlog.cc
  lane.cc
  scheduler.cc
)
target_link_libraries(fuseline_scheduler PUBLIC fuseline_base)
