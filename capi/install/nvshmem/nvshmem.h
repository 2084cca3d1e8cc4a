#pragma once
#include "../../include/rocshmem/nvshmem.hpp"
