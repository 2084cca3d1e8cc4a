/* A linker script. NVSHMEM's -lnvshmem is static, so its programs have no run path. */
GROUP(libnvshmem.a AS_NEEDED(@LIBRARIES@))
