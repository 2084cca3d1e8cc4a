# A project that was written for the packages of NVSHMEM and rocSHMEM.
cmake_minimum_required(VERSION 3.24)
project(both LANGUAGES CXX)

find_package(NVSHMEM 3.2 REQUIRED)
find_package(rocshmem REQUIRED)

add_executable(both ../programs/nvshmem_init.cpp)
target_link_libraries(both PRIVATE nvshmem::nvshmem_host nvshmem::nvshmem_device roc::rocshmem)
