/* The version of rocSHMEM whose interface <rocshmem/rocshmem.hpp> follows. */
#pragma once

#define ROCSHMEM_VERSION "3.2.1"
#define ROCSHMEM_VENDOR_MAJOR_VERSION 3
#define ROCSHMEM_VENDOR_MINOR_VERSION 2
#define ROCSHMEM_VENDOR_PATCH_VERSION 1
#define ROCSHMEM_VENDOR_STRING "rocshmem-rs"
