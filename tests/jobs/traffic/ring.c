// Each rank sends 40 bytes to the next once, and 8 bytes to the one before three times.
#include <mpi.h>

int main(int argc, char **argv) {
  int rank, size, out[10] = {0}, in[10];
  MPI_Comm backwards;
  MPI_Request requests[2];
  MPI_Init(&argc, &argv);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Comm_size(MPI_COMM_WORLD, &size);
  MPI_Sendrecv(out, 10, MPI_INT, (rank + 1) % size, 0, in, 10, MPI_INT, MPI_ANY_SOURCE, 0,
               MPI_COMM_WORLD, MPI_STATUS_IGNORE);
  MPI_Comm_split(MPI_COMM_WORLD, 0, -rank, &backwards);
  MPI_Send_init(out, 2, MPI_INT, (size - rank) % size, 0, backwards, &requests[0]);
  MPI_Recv_init(in, 2, MPI_INT, MPI_ANY_SOURCE, 0, backwards, &requests[1]);
  for (int step = 0; step < 3; step++) {
    MPI_Startall(2, requests);
    for (int i = 0; i < 2; i++) MPI_Wait(&requests[i], MPI_STATUS_IGNORE);
  }
  return MPI_Finalize();
}
