// rocSHMEM 3.x's interface, on host and device, over the device library of rocshmem-rs.
// docs/porting.md lists what differs.
#pragma once

#include "detail/hide_macros.hpp"

#include "compat/roc/active_sets.hpp"
#include "compat/roc/collectives.hpp"
#include "compat/roc/operations.hpp"
#include "compat/roc/setup.hpp"
#include "compat/roc/streams.hpp"

#include "detail/restore_macros.hpp"
