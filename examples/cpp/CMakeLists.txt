# A project of its own, against an installed poolserve, and also part of poolserve's own build.
cmake_minimum_required(VERSION 3.25)
project(poolserve_examples LANGUAGES C CXX)

if(NOT TARGET poolserve::engine)
  find_package(poolserve REQUIRED)
endif()

add_executable(engine_example engine_example.cc)
target_link_libraries(engine_example PRIVATE poolserve::engine)

if(TARGET poolserve::client)
  add_executable(client_example client_example.cc)
  target_link_libraries(client_example PRIVATE poolserve::client)
endif()
