// NVSHMEM 3.x's interface, on host and device, over the device library of rocshmem-rs. It is what
// <nvshmem.h> and <nvshmemx.h> include. docs/porting.md lists what differs.
#pragma once

#include "detail/hide_macros.hpp"

#include "compat/nv/collectives.hpp"
#include "compat/nv/launch.hpp"
#include "compat/nv/operations.hpp"
#include "compat/nv/setup.hpp"

#include "detail/restore_macros.hpp"
