# A user's project, which finds an installed rocshmem-rs and builds HIP sources for NVIDIA GPUs.
cmake_minimum_required(VERSION 3.24)
project(ring LANGUAGES CUDA)

find_package(rocshmem-rs 0.1 REQUIRED)

set(CMAKE_CUDA_STANDARD 17)
set(CMAKE_CUDA_RUNTIME_LIBRARY Static)
set_source_files_properties(main.hip relay.hip PROPERTIES LANGUAGE CUDA)
link_libraries(rocshmem-rs::rocshmem rocshmem-rs::hip-on-cuda)

# relay.hip is in the program, and again in a library that the program loads after init.
add_executable(ring main.hip relay.hip)
target_link_libraries(ring PRIVATE ${CMAKE_DL_LIBS})
add_library(plugin MODULE relay.hip)
target_link_options(plugin PRIVATE LINKER:-Bsymbolic)
