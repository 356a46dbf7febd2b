# Builds against an installed libnpupack: cmake -S examples -B somewhere
cmake_minimum_required(VERSION 3.18)
project(npu-pack-examples LANGUAGES C)

set(LIBRARY npupack::npupack CACHE STRING "npupack::npupack (shared) or npupack::static")
find_package(npupack 0.1 REQUIRED)

add_executable(pack_model pack_model.c)
target_link_libraries(pack_model PRIVATE ${LIBRARY})
