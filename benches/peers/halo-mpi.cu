// The `halo` case on MPI with host staging: gather, copy out, send and receive, copy in, scatter.
// The lists are those of src/app/halo.rs. Rank 0 prints the median seconds of a run.
//
// usage: mpirun -np N halo-mpi REPEATS COUNT ITERATIONS
#include <mpi.h>

#include <algorithm>
#include <cstdio>
#include <string>
#include <vector>

namespace {

constexpr size_t SPARSITY = 64;
constexpr int THREADS = 256;

__global__ void gather(double* packed, const double* field, const unsigned* indices, int count) {
  const int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < count) packed[i] = field[indices[i]];
}

__global__ void scatter(double* field, const double* packed, const unsigned* indices, int count) {
  const int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < count) field[indices[i]] = packed[i];
}

void require(bool holds, const char* what) {
  if (holds) return;
  std::fprintf(stderr, "halo-mpi: %s\n", what);
  MPI_Abort(MPI_COMM_WORLD, 1);
}

void check(cudaError_t error) { require(error == cudaSuccess, cudaGetErrorString(error)); }

template <class T>
T* upload(const std::vector<T>& values) {
  T* memory = nullptr;
  check(cudaMalloc(&memory, values.size() * sizeof(T)));
  check(cudaMemcpy(memory, values.data(), values.size() * sizeof(T), cudaMemcpyDefault));
  return memory;
}

}  // namespace

int main(int argument_count, char** arguments) {
  MPI_Init(&argument_count, &arguments);
  require(argument_count == 4, "usage: halo-mpi REPEATS COUNT ITERATIONS");
  const int repeats = std::stoi(arguments[1]);
  const int count = std::stoi(arguments[2]);
  const int iterations = std::stoi(arguments[3]);
  int me = 0;
  int ranks = 0;
  int gpus = 0;
  MPI_Comm_rank(MPI_COMM_WORLD, &me);
  MPI_Comm_size(MPI_COMM_WORLD, &ranks);
  check(cudaGetDeviceCount(&gpus));
  check(cudaSetDevice(me % gpus));

  const size_t own = SPARSITY * count;
  const auto sent = [&](size_t to, size_t i) { return (to * count + i) * 40503 % own; };
  const auto value = [&](size_t rank, size_t index) { return rank * own + index + 1.0; };
  std::vector<int> neighbours;
  std::vector<unsigned> sends;
  std::vector<unsigned> receives;
  for (int rank = 0; rank < ranks; ++rank) {
    if (rank == me) continue;
    neighbours.push_back(rank);
    for (int i = 0; i < count; ++i) {
      sends.push_back(sent(rank, i));
      receives.push_back(own + rank * count + i);
    }
  }
  std::vector<double> values(own + ranks * count);
  for (size_t i = 0; i < own; ++i) values[i] = value(me, i);

  const int total = sends.size();
  const int blocks = (total + THREADS - 1) / THREADS;
  const size_t bytes = total * sizeof(double);
  double* field = upload(values);
  double* packed = upload(std::vector<double>(total));
  const unsigned* send_list = upload(sends);
  const unsigned* receive_list = upload(receives);
  double* outgoing = nullptr;
  check(cudaMallocHost(&outgoing, 3 * bytes));
  cudaStream_t stream;
  check(cudaStreamCreate(&stream));
  std::vector<MPI_Request> requests(2 * neighbours.size());

  std::vector<double> times;
  for (int repeat = 0; repeat <= repeats; ++repeat) {
    check(cudaMemset(field + own, 0, ranks * count * sizeof(double)));
    check(cudaDeviceSynchronize());
    MPI_Barrier(MPI_COMM_WORLD);
    const double start = MPI_Wtime();
    for (int iteration = 0; iteration < iterations; ++iteration) {
      // With two buffers, receives are posted early and an exchange synchronizes only once.
      double* incoming = outgoing + (1 + iteration % 2) * total;
      gather<<<blocks, THREADS, 0, stream>>>(packed, field, send_list, total);
      check(cudaMemcpyAsync(outgoing, packed, bytes, cudaMemcpyDeviceToHost, stream));
      for (size_t i = 0; i < neighbours.size(); ++i) {
        MPI_Irecv(incoming + i * count, count, MPI_DOUBLE, neighbours[i], 0, MPI_COMM_WORLD,
                  &requests[2 * i]);
      }
      check(cudaStreamSynchronize(stream));
      for (size_t i = 0; i < neighbours.size(); ++i) {
        MPI_Isend(outgoing + i * count, count, MPI_DOUBLE, neighbours[i], 0, MPI_COMM_WORLD,
                  &requests[2 * i + 1]);
      }
      MPI_Waitall(requests.size(), requests.data(), MPI_STATUSES_IGNORE);
      check(cudaMemcpyAsync(packed, incoming, bytes, cudaMemcpyHostToDevice, stream));
      scatter<<<blocks, THREADS, 0, stream>>>(field, packed, receive_list, total);
    }
    check(cudaGetLastError());
    check(cudaStreamSynchronize(stream));
    if (repeat > 0) times.push_back(MPI_Wtime() - start);
  }

  check(cudaMemcpy(values.data(), field, values.size() * sizeof(double), cudaMemcpyDefault));
  for (const int rank : neighbours) {
    for (int i = 0; i < count; ++i) {
      require(values[own + rank * count + i] == value(rank, sent(me, i)), "wrong data");
    }
  }
  std::sort(times.begin(), times.end());
  if (me == 0) std::printf("measured halo %.9f\n", times[times.size() / 2]);
  MPI_Finalize();
}
