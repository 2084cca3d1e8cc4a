// What NVSHMEM programs rely on, on a GPU. It prints "check: passed".
#include <hip/hip_runtime.h>
#include <nvshmem.h>
#include <nvshmemx.h>

#include <initializer_list>

#define CHECK(condition) \
  ((condition) ? void() : (printf("line %d: %s\n", __LINE__, #condition), nvshmem_global_exit(1)))

constexpr int THREADS = 1024;
constexpr uint64_t ROUNDS = 500;

struct Data {
  float sent[THREADS];
  float received[THREADS];
  float sums[THREADS];
  uint64_t signals[2];
};

// Both run in full blocks, with no launch bounds.
__global__ void scatter(float* dest, int pe) {
  nvshmem_float_p(dest + threadIdx.x, static_cast<float>(nvshmem_my_pe() + threadIdx.x), pe);
}

__global__ void exchange(Data* data) {
  const int n_pes = nvshmem_n_pes();
  nvshmemx_float_put_signal_nbi_block(data->received, data->sent, THREADS, data->signals, 1,
                                      NVSHMEM_SIGNAL_ADD, (nvshmem_my_pe() + 1) % n_pes);
  nvshmem_signal_wait_until(data->signals, NVSHMEM_CMP_EQ, 1);
  nvshmemx_float_sum_reduce_block(NVSHMEM_TEAM_WORLD, data->sums, data->received, THREADS);
}

#define PUT_SIGNAL(Word, name)                                                                 \
  __device__ void put_signal(Word* dest, const Word* source, uint64_t* signal, uint64_t value, \
                             int op, int pe) {                                                 \
    nvshmem_##name##_put_signal(dest, source, 1, signal, value, op, pe);                       \
  }
PUT_SIGNAL(uint16_t, uint16)
PUT_SIGNAL(uint32_t, uint32)
PUT_SIGNAL(uint64_t, uint64)

// Each PE's thread passes one word to the next. The words around it must stay 0.
template <class Word>
__global__ void pass_words(Word* words, uint64_t* signal, int op, float* errors) {
  const int next = (nvshmem_my_pe() + 1) % nvshmem_n_pes();
  const bool starts = nvshmem_my_pe() == 0;
  for (uint64_t round = 1; round <= ROUNDS; ++round) {
    const auto word = static_cast<Word>(round * 0x0101010101010101U);
    const auto receive = [&] {
      nvshmem_signal_wait_until(signal, NVSHMEM_CMP_EQ, round);
      if (words[0] != 0 || words[1] != word || words[2] != 0) *errors += 1;
    };
    if (!starts) receive();
    words[3] = word;
    put_signal(words + 1, words + 3, signal, op == NVSHMEM_SIGNAL_SET ? round : 1, op, next);
    if (starts) receive();
  }
}

static float read(const float* address) {
  float value = 0;
  CHECK(hipDeviceSynchronize() == hipSuccess);
  CHECK(hipMemcpy(&value, address, sizeof value, hipMemcpyDefault) == hipSuccess);
  return value;
}

template <class Word>
static void check_lone_words() {
  for (const int op : {NVSHMEM_SIGNAL_SET, NVSHMEM_SIGNAL_ADD}) {
    auto* words = static_cast<Word*>(nvshmem_calloc(4, sizeof(Word)));
    auto* signal = static_cast<uint64_t*>(nvshmem_calloc(1, sizeof(uint64_t)));
    auto* errors = static_cast<float*>(nvshmem_calloc(1, sizeof(float)));
    pass_words<<<1, 1>>>(words, signal, op, errors);
    CHECK(read(errors) == 0);
    for (void* memory : std::initializer_list<void*>{words, signal, errors}) nvshmem_free(memory);
  }
}

// The graph copies from plain device memory, waits for both neighbours, and reduces that memory.
static void replay(Data* data, float* plain, int next, int previous) {
  hipStream_t stream;
  hipGraph_t graph;
  hipGraphExec_t runnable;
  CHECK(hipStreamCreateWithFlags(&stream, hipStreamNonBlocking) == hipSuccess);
  CHECK(hipStreamBeginCapture(stream, hipStreamCaptureModeGlobal) == hipSuccess);
  nvshmemx_float_put_signal_on_stream(data->sums, plain, THREADS, data->signals + 1, 1,
                                      NVSHMEM_SIGNAL_SET, next, stream);
  nvshmemx_uint64_wait_until_all_on_stream(data->signals, 2, nullptr, NVSHMEM_CMP_GE, 1, stream);
  nvshmemx_barrier_all_on_stream(stream);
  nvshmemx_float_max_reduce_on_stream(NVSHMEM_TEAM_WORLD, plain, plain, THREADS, stream);
  CHECK(hipStreamEndCapture(stream, &graph) == hipSuccess);
  CHECK(hipGraphInstantiate(&runnable, graph, nullptr, nullptr, 0) == hipSuccess);
  CHECK(hipGraphLaunch(runnable, stream) == hipSuccess);
  CHECK(read(data->sums + 9) == static_cast<float>(previous + 9));
  CHECK(read(plain + 9) == static_cast<float>(nvshmem_n_pes() - 1 + 9));
}

int main() {
  nvshmem_init();
  int gpus = 0;
  CHECK(hipGetDeviceCount(&gpus) == hipSuccess);
  CHECK(hipSetDevice(nvshmem_team_my_pe(NVSHMEMX_TEAM_NODE) % gpus) == hipSuccess);
  const int me = nvshmem_my_pe();
  const int n_pes = nvshmem_n_pes();
  auto* data = static_cast<Data*>(nvshmem_calloc(1, sizeof(Data)));
  float* plain = nullptr;
  CHECK(hipMalloc(&plain, THREADS * sizeof(float)) == hipSuccess);

  scatter<<<1, THREADS>>>(plain, me);
  scatter<<<1, THREADS>>>(data->sent, me);
  CHECK(hipGetLastError() == hipSuccess && read(plain + 7) == static_cast<float>(me + 7));

  void* arguments[] = {&data};
  const auto* kernel = reinterpret_cast<const void*>(exchange);
  int most = 0;
  CHECK(nvshmemx_collective_launch_query_gridsize(kernel, THREADS, arguments, 0, &most) == 0);
  CHECK(nvshmemx_collective_launch(kernel, most + 1, THREADS, arguments, 0, nullptr) != 0);
  CHECK(nvshmemx_collective_launch(kernel, 1, THREADS, arguments, 0, nullptr) == 0);
  CHECK(read(data->sums + 3) == static_cast<float>(n_pes * (n_pes - 1) / 2 + 3 * n_pes));
  nvshmem_barrier_all();

  check_lone_words<uint16_t>();
  check_lone_words<uint32_t>();
  check_lone_words<uint64_t>();
  replay(data, plain, (me + 1) % n_pes, (me + n_pes - 1) % n_pes);
  nvshmem_free(data);
  nvshmem_finalize();
  if (me == 0) printf("check: passed\n");
}
