# NVSHMEM's targets, over rocshmem-rs. Device code is in the headers, so all three are alike.

find_package(rocshmem-rs REQUIRED CONFIG PATHS "${CMAKE_CURRENT_LIST_DIR}/../../../.." NO_DEFAULT_PATH)
get_filename_component(NVSHMEM_INCLUDE_DIR "${CMAKE_CURRENT_LIST_DIR}/../../../include" ABSOLUTE)
get_filename_component(NVSHMEM_LIB_DIR "${CMAKE_CURRENT_LIST_DIR}/../.." ABSOLUTE)

foreach(nvshmem_target nvshmem::nvshmem nvshmem::nvshmem_host nvshmem::nvshmem_device)
  if(NOT TARGET ${nvshmem_target})
    add_library(${nvshmem_target} INTERFACE IMPORTED)
    set_target_properties(${nvshmem_target} PROPERTIES
      INTERFACE_INCLUDE_DIRECTORIES "${NVSHMEM_INCLUDE_DIR}"
      INTERFACE_COMPILE_FEATURES cxx_std_17
      INTERFACE_LINK_LIBRARIES rocshmem-rs::rocshmem)
  endif()
endforeach()
