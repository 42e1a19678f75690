! As ring.c, through `use mpi` or, with -DF08, `use mpi_f08`.
program ring
#ifdef F08
  use mpi_f08
  type(MPI_Comm) :: backwards
  type(MPI_Request) :: requests(2)
#else
  use mpi
  integer :: backwards, requests(2)
#endif
  integer :: rank, size, step, error, out(10), in(10)
  call MPI_Init(error)
  call MPI_Comm_rank(MPI_COMM_WORLD, rank, error)
  call MPI_Comm_size(MPI_COMM_WORLD, size, error)
  call MPI_Sendrecv(out, 10, MPI_INTEGER, mod(rank + 1, size), 0, in, 10, MPI_INTEGER, &
                    MPI_ANY_SOURCE, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE, error)
  call MPI_Comm_split(MPI_COMM_WORLD, 0, -rank, backwards, error)
  call MPI_Send_init(out, 2, MPI_INTEGER, mod(size - rank, size), 0, backwards, requests(1), error)
  call MPI_Recv_init(in, 2, MPI_INTEGER, MPI_ANY_SOURCE, 0, backwards, requests(2), error)
  do step = 1, 3
    call MPI_Startall(2, requests, error)
    call MPI_Waitall(2, requests, MPI_STATUSES_IGNORE, error)
  end do
  call MPI_Finalize(error)
end program
