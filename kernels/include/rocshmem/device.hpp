// The rocshmem-rs device library. Include this header alone; docs/device-api.md is its manual.
#pragma once

#include "detail/hide_macros.hpp"

#include "atomics.hpp"
#include "bulk.hpp"
#include "collectives.hpp"
#include "context.hpp"
#include "context_pool.hpp"
#include "exit.hpp"
#include "groups.hpp"
#include "locks.hpp"
#include "messages.hpp"
#include "module.hpp"
#include "ordering.hpp"
#include "rma.hpp"
#include "signals.hpp"
#include "teams.hpp"
#include "timed_waits.hpp"
#include "waits.hpp"

#include "detail/restore_macros.hpp"
