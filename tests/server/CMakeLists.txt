fuseline_test(server
  SOURCES
    text_test.cc
  LIBRARIES fuseline_server
)
