# The targets of rocshmem-rs:
#   rocshmem-rs::rocshmem      the shared library and the headers
#   rocshmem-rs::static        the static library and the headers
#   rocshmem-rs::hip-on-cuda   headers that map HIP's runtime calls to CUDA's

if(TARGET rocshmem-rs::rocshmem)
  return()
endif()
get_filename_component(rocshmem_rs_prefix "${CMAKE_CURRENT_LIST_DIR}/../../.." ABSOLUTE)

add_library(rocshmem-rs::rocshmem SHARED IMPORTED)
set_target_properties(rocshmem-rs::rocshmem PROPERTIES
  IMPORTED_LOCATION "${rocshmem_rs_prefix}/lib/librocshmem_rs.so"
  IMPORTED_SONAME librocshmem_rs.so
  INTERFACE_INCLUDE_DIRECTORIES "${rocshmem_rs_prefix}/include")

separate_arguments(rocshmem_rs_libraries UNIX_COMMAND "@LIBRARIES@")
add_library(rocshmem-rs::static STATIC IMPORTED)
set_target_properties(rocshmem-rs::static PROPERTIES
  IMPORTED_LOCATION "${rocshmem_rs_prefix}/lib/librocshmem_rs.a"
  INTERFACE_INCLUDE_DIRECTORIES "${rocshmem_rs_prefix}/include"
  INTERFACE_LINK_LIBRARIES "${rocshmem_rs_libraries}")

add_library(rocshmem-rs::hip-on-cuda INTERFACE IMPORTED)
set_target_properties(rocshmem-rs::hip-on-cuda PROPERTIES
  INTERFACE_INCLUDE_DIRECTORIES "${rocshmem_rs_prefix}/include/rocshmem/hip-on-cuda")

unset(rocshmem_rs_libraries)
unset(rocshmem_rs_prefix)
