# Everything that the `conda` preset builds with. `./dev conda` and the Dockerfile both install it.
channels:
  - conda-forge
dependencies:
  - libgrpc=1.83
  - libhwy=1.4
  - prometheus-cpp=1.3
  - cli11=2.7
  - spdlog=1.17
  - ocl-icd
  - clhpp
  - zlib
  - gxx=15
  - cmake
  - ninja
  - benchmark
  - gmock
  - gtest
  - nlohmann_json
