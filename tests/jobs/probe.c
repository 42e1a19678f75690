// An OpenMP program that asks the kernel, and not rankpin, where it is. It prints one line of JSON,
// then stays for as many seconds as its argument says. With -DWITH_MPI it joins an MPI world.
#define _GNU_SOURCE
#include <omp.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <unistd.h>
#ifdef WITH_MPI
#include <mpi.h>
#endif

enum { MAX_THREADS = 1024, MAX_NODES = 64, PAGES_PER_THREAD = 2048 };

static cpu_set_t masks[MAX_THREADS];
static int has_pages[MAX_NODES];

static void touch_pages(void) {
    long size = sysconf(_SC_PAGESIZE);
    char *memory = malloc(PAGES_PER_THREAD * size);
    void *pages[PAGES_PER_THREAD];
    int nodes[PAGES_PER_THREAD];
    for (int i = 0; i < PAGES_PER_THREAD; i++) *(char *)(pages[i] = memory + i * size) = 1;
    if (syscall(SYS_move_pages, 0, PAGES_PER_THREAD, pages, NULL, nodes, 0)) return;
    for (int i = 0; i < PAGES_PER_THREAD; i++)
        if (nodes[i] >= 0 && nodes[i] < MAX_NODES) has_pages[nodes[i]] = 1;
}

static void print_item(int *count, int value) { printf("%s%d", (*count)++ ? "," : "", value); }

static const char *variable(const char *name) { return getenv(name) ? getenv(name) : ""; }

int main(int argc, char **argv) {
    static char line[1 << 16];
    setvbuf(stdout, line, _IOFBF, sizeof line);  // one write, so that ranks' lines do not mingle
    int threads = 1, world = 0, count;
#ifdef WITH_MPI
    MPI_Init(&argc, &argv);
    MPI_Comm_size(MPI_COMM_WORLD, &world);
    setvbuf(stdout, line, _IOFBF, sizeof line);
#endif
#pragma omp parallel
    {
#pragma omp single
        threads = omp_get_num_threads();
        sched_getaffinity(0, sizeof(cpu_set_t), &masks[omp_get_thread_num()]);
        touch_pages();
    }

    const char *rank = getenv("OMPI_COMM_WORLD_RANK") ?: getenv("PMI_RANK") ?: getenv("SLURM_PROCID");
    printf("{\"rank\":%s,\"world\":%d,\"threads\":[", rank ?: "0", world);
    for (int thread = 0; thread < threads; thread++) {
        printf(thread ? ",[" : "[");
        for (int cpu = count = 0; cpu < CPU_SETSIZE; cpu++)
            if (CPU_ISSET(cpu, &masks[thread])) print_item(&count, cpu);
        printf("]");
    }
    printf("],\"pages\":[");
    for (int node = count = 0; node < MAX_NODES; node++)
        if (has_pages[node]) print_item(&count, node);
    printf("],\"devices\":[");
    for (int minor = count = 0; minor < 8; minor++) {
        char device[32];
        sprintf(device, "/dev/nvidia%d", minor);
        if (access(device, R_OK) == 0) print_item(&count, minor);
    }
    int mode = -1;
    syscall(SYS_get_mempolicy, &mode, NULL, 0, NULL, 0);
    printf("],\"policy\":%d,\"gpus\":\"%s\"}\n", mode, variable("CUDA_VISIBLE_DEVICES"));
    fflush(stdout);

    if (argc > 1) usleep(1e6 * atof(argv[1]));
#ifdef WITH_MPI
    MPI_Finalize();
#endif
}
