// rocSHMEM 3.x's interface, on host and device, over the device library of rocshmem-rs.
// docs/porting.md lists what differs.
#pragma once

#include "compat/collectives.hpp"
#include "compat/operations.hpp"
#include "compat/setup.hpp"
#include "compat/streams.hpp"
