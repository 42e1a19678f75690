"""Three mpi4py ranks. Every kind of call moves a size of its own, and the sums are printed."""

import json

import numpy as np
from mpi4py import MPI

world = MPI.COMM_WORLD
rank, size = world.rank, world.size
right, left = (rank + 1) % size, (rank - 1) % size
expected = np.zeros((size, size), int)


def data(count):
    return np.zeros(count, np.int32)


def expect(peer, count):
    expected[rank, peer] += 4 * count


world.Sendrecv(data(1), right, recvbuf=data(1), source=left)
world.Send(data(99), MPI.PROC_NULL)
world.Sendrecv_replace(data(2), left, source=right)
expect(right, 1)
expect(left, 2)

backwards = world.Split(0, -rank)
requests = [backwards.Send_init(data(4), size - 1 - right), backwards.Recv_init(data(4))]
for _ in range(3):
    MPI.Prequest.Startall(requests)
    MPI.Request.Waitall(requests)
    expect(right, 4)
# The next request may get the freed send's handle.
requests[0].Free()
again = world.Recv_init(data(16), left)
again.Start()
world.Ssend(data(16), right)
again.Wait()
expect(right, 16)

counts = [32 * (peer + 1) for peer in range(size)]
world.Alltoallv([data(sum(counts)), counts], [data(size * counts[rank]), counts[rank]])
world.Ialltoall(MPI.IN_PLACE, data(size * 256)).Wait()
for peer in (left, right):
    expect(peer, counts[peer] + 256)

line = world.Create_cart([size], periods=[False])
line.Neighbor_alltoall(data(2 * 512), data(2 * 512))
for peer in {rank - 1, rank + 1} & {*range(size)}:
    expect(peer, 512)
ring = world.Create_dist_graph_adjacent([left], [right])
ring.Neighbor_allgather(data(1024), data(1024))
expect(right, 1024)

world.Gather(MPI.IN_PLACE if rank == 1 else data(2048), data(size * 2048), root=1)
world.Scatter(data(size * 4096), data(4096), root=2)
expect(1, 2048)
expected[2, rank] += 4 * 4096

window = MPI.Win.Allocate(4 * 8192, 4, comm=backwards)
for transfer in (window.Put, window.Get):
    window.Fence()
    transfer(buffer := data(8192), size - 1 - right)
    window.Fence()
window.Free()
expect(right, 8192)
expected[right, rank] += 4 * 8192

side = world.Split(min(rank, 1))
inter = side.Create_intercomm(0, world, 1 - min(rank, 1))
if rank == 0:
    inter.Send(data(16384), 1)
    expect(2, 16384)
elif rank == 2:
    inter.Recv(data(16384), 0)

world.Allreduce(MPI.IN_PLACE, data(250_000))  # has no pairs
world.Allreduce(MPI.IN_PLACE, expected)
np.fill_diagonal(expected, 0)
if rank == 0:
    print(json.dumps(expected.tolist()))
