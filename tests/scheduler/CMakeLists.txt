fuseline_test(scheduler
  SOURCES
    batching_test.cc
    fairness_test.cc
    generation_test.cc
    history_test.cc
    starvation_test.cc
  LIBRARIES fuseline_scheduler
)
