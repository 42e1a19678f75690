// An ensemble of small heat problems, dealt out among MPI ranks. None of them fills a GPU, as is
// usual for ensembles and for codes that were written for one rank a core.
#include <mpi.h>

#include <cstdio>
#include <utility>

constexpr int kMembers = 48, kSide = 128, kSteps = 2000, kStepsPerLook = 20;
constexpr size_t kBytes = kSide * kSide * sizeof(float);

// One Jacobi step on a square whose edge is held at `edge`.
__global__ void relax(const float* from, float* to, float edge) {
  const int x = threadIdx.x, y = blockIdx.x, at = y * kSide + x;
  const bool on_edge = x == 0 || y == 0 || x == kSide - 1 || y == kSide - 1;
  to[at] = on_edge ? edge : (from[at - 1] + from[at + 1] + from[at - kSide] + from[at + kSide]) / 4;
}

void check(cudaError_t status) {
  if (status != cudaSuccess) {
    std::fprintf(stderr, "CUDA error: %s\n", cudaGetErrorString(status));
    MPI_Abort(MPI_COMM_WORLD, 1);
  }
}

// The temperature at the centre, which the host reads as a convergence test would.
float solve(float* from, float* to, float edge) {
  float centre = 0;
  check(cudaMemset(from, 0, kBytes));
  for (int step = 1; step <= kSteps; ++step) {
    relax<<<kSide, kSide>>>(from, to, edge);
    std::swap(from, to);
    if (step % kStepsPerLook == 0) {
      check(cudaMemcpy(&centre, from + kSide / 2 * (kSide + 1), sizeof centre, cudaMemcpyDefault));
    }
  }
  return centre;
}

int main(int argc, char** argv) {
  int rank, ranks;
  MPI_Init(&argc, &argv);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Comm_size(MPI_COMM_WORLD, &ranks);
  float *a, *b;
  check(cudaMalloc(&a, kBytes));
  check(cudaMalloc(&b, kBytes));
  solve(a, b, 1);  // loads the kernel

  MPI_Barrier(MPI_COMM_WORLD);
  const double start = MPI_Wtime();
  double sum = 0;
  for (int member = rank; member < kMembers; member += ranks) sum += solve(a, b, member);
  MPI_Allreduce(MPI_IN_PLACE, &sum, 1, MPI_DOUBLE, MPI_SUM, MPI_COMM_WORLD);
  const double seconds = MPI_Wtime() - start;
  if (rank == 0) std::printf("checksum %.2f, %.2f members/s\n", sum, kMembers / seconds);
  MPI_Finalize();
}
