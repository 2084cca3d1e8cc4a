# rocSHMEM's target, over rocshmem-rs.

find_package(rocshmem-rs REQUIRED CONFIG PATHS "${CMAKE_CURRENT_LIST_DIR}/../../../.." NO_DEFAULT_PATH)
get_filename_component(rocshmem_INCLUDE_DIR "${CMAKE_CURRENT_LIST_DIR}/../../../include" ABSOLUTE)

if(NOT TARGET roc::rocshmem)
  add_library(roc::rocshmem INTERFACE IMPORTED)
  set_target_properties(roc::rocshmem PROPERTIES
    INTERFACE_COMPILE_FEATURES cxx_std_17
    INTERFACE_LINK_LIBRARIES rocshmem-rs::rocshmem)
endif()
