// What ordinary <<<>>> programs do beside the library's calls. It needs a GPU and two PEs.
// `scripts/gpu-test.sh` runs each case, by its name.
#include <hip/hip_runtime.h>
#include <unistd.h>

#include <cstdio>
#include <cstdlib>
#include <rocshmem/rocshmem.hpp>
#include <string>
#include <vector>

using namespace rocshmem;

#define CHECK(condition)                                                         \
  do {                                                                           \
    if (!(condition)) {                                                          \
      std::fprintf(stderr, "line %d: %s does not hold\n", __LINE__, #condition); \
      std::exit(1);                                                              \
    }                                                                            \
  } while (false)
#define OK(call) CHECK((call) == hipSuccess)

namespace {

constexpr size_t BYTES = 5 << 20;
constexpr int ROUNDS = 2000;

__global__ void note_pe(int* number) { *number = rocshmem_my_pe(); }

__global__ void send_signal(uint64_t* signal, int pe) { rocshmem_signal_set(signal, 1, pe); }

// PE 0 starts each round. So many come so quickly that the proxies want their kernels.
__global__ void exchange(uint64_t* signal, uint64_t* words) {
  const int me = rocshmem_my_pe();
  for (uint64_t round = 1; round <= ROUNDS; ++round) {
    if (me == 1) rocshmem_signal_wait_until(signal, ROCSHMEM_CMP_GE, round);
    for (int i = 0; round % 500 == 0 && i < 256; ++i) rocshmem_ulong_p(words + i, round, 1 - me);
    rocshmem_signal_set(signal, round, 1 - me);
    if (me == 0) rocshmem_signal_wait_until(signal, ROCSHMEM_CMP_GE, round);
  }
}

hipStream_t new_stream() {
  hipStream_t stream = nullptr;
  OK(hipStreamCreateWithFlags(&stream, hipStreamNonBlocking));
  return stream;
}

uint64_t* new_words(size_t count) {
  return static_cast<uint64_t*>(rocshmem_calloc(count, sizeof(uint64_t)));
}

char* device_bytes() {
  void* bytes = nullptr;
  OK(hipMalloc(&bytes, BYTES));
  return static_cast<char*>(bytes);
}

// PE 0's streams hold copies in both directions behind their waits.
void copies_behind_waits() {
  uint64_t* signal = new_words(1);
  auto* data = static_cast<char*>(rocshmem_calloc(BYTES, 1));
  char* plain = device_bytes();
  void* pinned = nullptr;
  OK(hipHostMalloc(&pinned, BYTES, 0));
  for (int i = 0; rocshmem_my_pe() == 0 && i < 12; ++i) {
    hipStream_t stream = new_stream();
    rocshmem_signal_wait_until_on_stream(signal, ROCSHMEM_CMP_EQ, 1, stream);
    OK(hipMemcpyAsync(plain, pinned, BYTES, hipMemcpyHostToDevice, stream));
    OK(hipMemcpyAsync(pinned, plain, BYTES, hipMemcpyDeviceToHost, stream));
  }
  rocshmem_barrier_all();
  const std::vector<char> sent(BYTES, 7);
  if (rocshmem_my_pe() == 1) rocshmem_putmem(data, sent.data(), BYTES, 0);
  rocshmem_barrier_all();
  std::vector<char> found(BYTES);
  rocshmem_getmem(found.data(), data, BYTES, 0);
  CHECK(found == sent);
  if (rocshmem_my_pe() == 0) rocshmem_ulong_p(signal, 1, 0);
}

// The free waits for the kernel, and holds the runtime's lock meanwhile.
void free_during_an_exchange() {
  uint64_t* words = new_words(257);
  char* plain = device_bytes();
  if (rocshmem_my_pe() == 0) usleep(100000);
  exchange<<<1, 1, 0, new_stream()>>>(words, words + 1);
  OK(hipFree(plain));
  rocshmem_barrier_all();
  CHECK(rocshmem_ulong_g(words + 256, rocshmem_my_pe()) == ROUNDS);
}

// The kernel that ends the wait has never run before.
void first_launch_during_a_wait() {
  uint64_t* signal = new_words(1);
  hipStream_t streams[] = {new_stream(), new_stream()};
  rocshmem_signal_wait_until_on_stream(signal, ROCSHMEM_CMP_EQ, 1, streams[0]);
  usleep(100000);
  send_signal<<<1, 1, 0, streams[1]>>>(signal, 1 - rocshmem_my_pe());
}

void device_pointers() {
  auto* data = static_cast<char*>(rocshmem_malloc(BYTES));
  char* source = device_bytes();
  char* dest = device_bytes();
  for (const size_t bytes : {size_t{1}, size_t{8}, size_t{1001}, BYTES}) {
    std::vector<char> sent(bytes);
    for (size_t i = 0; i < bytes; ++i)
      sent[i] = static_cast<char>(i % 251 + bytes + rocshmem_my_pe());
    OK(hipMemcpy(source, sent.data(), bytes, hipMemcpyHostToDevice));
    OK(hipDeviceSynchronize());
    rocshmem_putmem(data, source, bytes, 1 - rocshmem_my_pe());
    rocshmem_quiet();
    rocshmem_getmem(dest, data, bytes, 1 - rocshmem_my_pe());
    std::vector<char> found(bytes);
    OK(hipMemcpy(found.data(), dest, bytes, hipMemcpyDeviceToHost));
    CHECK(found == sent);
  }
}

// The runtime prints why the kernel ends.
void launch_without_a_job() {
  note_pe<<<1, 1>>>(reinterpret_cast<int*>(device_bytes()));
  CHECK(hipDeviceSynchronize() != hipSuccess);
}

}  // namespace

int main(int argc, char** argv) {
  const std::string name = argv[argc - 1];
  if (name != "before_init") {
    rocshmem_init();
    if (name == "copies_behind_waits") {
      copies_behind_waits();
    } else if (name == "free_during_an_exchange") {
      free_during_an_exchange();
    } else if (name == "first_launch_during_a_wait") {
      first_launch_during_a_wait();
    } else if (name == "device_pointers") {
      device_pointers();
    } else {
      CHECK(name == "after_finalize");
    }
    OK(hipDeviceSynchronize());
    rocshmem_finalize();
  }
  if (name == "before_init" || name == "after_finalize") launch_without_a_job();
  std::puts("check: passed");
}
