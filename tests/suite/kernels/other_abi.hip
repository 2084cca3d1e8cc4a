// Describes itself as a module of another version of the library would.
#include <rocshmem/context.hpp>

extern "C" {
__constant__ rocshmem::abi::ModuleInfo rocshmem_module_info = {~rocshmem::abi::HASH, 1, 0, 0, 0};
__global__ void nothing() {}
}
