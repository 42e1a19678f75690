// A preloaded library that counts the bytes between world ranks. At MPI_Finalize, rank 0 writes them
// to $RANKPIN_TRAFFIC as a Matrix Market file. wrappers.py appends a WRAP line for each function.
//
// It includes no mpi.h and links no MPI, so one build serves Open MPI and the MPICH family, and is
// harmless in a shell or in Python. Every MPI argument is an int, a pointer or a handle that is one
// of the two, and 64-bit Linux passes each of those in a word of its own.

#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <inttypes.h>
#include <link.h>
#include <pthread.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

typedef intptr_t word;
typedef int (*function)();

#define SAY(format, ...) fprintf(stderr, "rankpin: " format "\n", ##__VA_ARGS__)

static void *allocate(size_t count, size_t size) {
  void *memory = calloc(count + 1, size);
  if (!memory) {
    SAY("the traffic recorder is out of memory");
    abort();
  }
  return memory;
}

// ---- Finding the MPI library

static void *library;  // mpi4py loads it privately, where RTLD_NEXT does not reach
static bool standard_abi, other_traffic;

static bool starts_with(const char *text, const char *prefix) {
  return !strncmp(text, prefix, strlen(prefix));
}

static void scan_libraries(void) {
  static const char *const unseen[] = {"libnccl", "librccl", "libnvshmem", "libccl."};
  for (struct link_map *object = _r_debug.r_map; object; object = object->l_next) {
    const char *name = basename(object->l_name);
    for (size_t i = 0; i < sizeof unseen / sizeof *unseen; i++)
      other_traffic |= starts_with(name, unseen[i]);
    standard_abi |= starts_with(name, "libmpi_abi");
    if (!library && starts_with(name, "libmpi")) {
      void *handle = dlopen(object->l_name, RTLD_LAZY | RTLD_NOLOAD);
      if (handle && dlsym(handle, "PMPI_Init")) library = handle;
    }
  }
}

// The definition that this library hides: another tool's, or the MPI's own.
static void *hidden(const char *name) {
  void *address = dlsym(RTLD_NEXT, name);
  if (!address && !library) scan_libraries();
  return address || !library ? address : dlsym(library, name);
}

static function required(const char *name) {
  function found = (function)hidden(name);
  if (!found) {
    SAY("the program calls %s, which its MPI lacks", name);
    abort();
  }
  return found;
}

#define NEXT(symbol) ({ static function found; found ? found : (found = required(#symbol)); })
#define MPI(name) NEXT(PMPI_##name)

// mpi4py tells whether the MPI has a newer function by whether a weak reference to it is null. Where
// such a reference has found only our wrapper, it is made null again.
static int clear_weak_references(struct dl_phdr_info *object, size_t size, void *unused) {
  extern const char __ehdr_start[] __attribute__((visibility("hidden")));
  extern const char __etext[] __attribute__((visibility("hidden")));
  const uintptr_t page = sysconf(_SC_PAGESIZE);
  if (object->dlpi_addr == (uintptr_t)__ehdr_start) return 0;
  for (int i = 0; i < object->dlpi_phnum; i++) {
    if (object->dlpi_phdr[i].p_type != PT_GNU_RELRO) continue;
    uintptr_t start = object->dlpi_addr + object->dlpi_phdr[i].p_vaddr;
    uintptr_t end = (start + object->dlpi_phdr[i].p_memsz) & -page;
    for (char **slot = (char **)(start & -sizeof(word)); (uintptr_t)slot < end; slot++) {
      Dl_info symbol;
      if (*slot < __ehdr_start || *slot >= __etext || !dladdr(*slot, &symbol)) continue;
      if (!symbol.dli_sname || hidden(symbol.dli_sname)) continue;
      void *its_page = (void *)((uintptr_t)slot & -page);
      if (mprotect(its_page, page, PROT_READ | PROT_WRITE)) continue;
      *slot = NULL;
      mprotect(its_page, page, PROT_READ);
    }
  }
  return 0;
}

// ---- What differs between the two ABIs

static struct {
  bool pointers;  // whether handles are pointers, and not ints
  word world, null_comm, byte, in_place;
  int cartesian, graph;  // answers of MPI_Topo_test
} abi;

static word open_mpi_constant(const char *name) {
  void *copied = dlsym(RTLD_DEFAULT, name);  // an executable has its own copy, which is the real one
  return (word)(copied ? copied : hidden(name));
}

static bool find_abi(void) {
  static char version[8192];
  int length;
  if ((abi.world = open_mpi_constant("ompi_mpi_comm_world"))) {
    abi.null_comm = open_mpi_constant("ompi_mpi_comm_null");
    abi.byte = open_mpi_constant("ompi_mpi_byte");
    abi.pointers = true, abi.in_place = 1, abi.cartesian = 1, abi.graph = 2;
    return !standard_abi;
  }
  if (standard_abi || !hidden("PMPI_Get_library_version")) return false;
  abi.world = 0x44000000, abi.null_comm = 0x04000000, abi.byte = 0x4c00010d;
  abi.in_place = -1, abi.cartesian = 2, abi.graph = 1;
  MPI(Get_library_version)(version, &length);
  return strstr(version, "MPICH") || strstr(version, "MVAPICH") || strstr(version, "Intel(R) MPI");
}

static word handle(word value) { return abi.pointers ? value : (int)value; }

static word handle_at(word array, int index) {
  return abi.pointers ? ((word *)array)[index] : ((int *)array)[index];
}

// ---- World ranks of the members of communicators and windows

static int own_rank, world_size, comm_key, window_key;
static word world_group;

typedef struct {
  word group;
  int size;
  int world_ranks[];  // each plus 2, or 0 until it is first asked for
} Members;

static int copy_nothing(word object, int key, void *extra, void *in, void *out, int *copied) {
  return *copied = 0;
}

static int free_members(word object, int key, Members *members, void *extra) {
  MPI(Group_free)(&members->group);
  free(members);
  return 0;
}

static Members *members_of_group(word group) {
  int size;
  MPI(Group_size)(group, &size);
  Members *members = allocate(1, sizeof(Members) + size * sizeof(int));
  members->group = group, members->size = size;
  return members;
}

// Those whom a rank in a call on `comm` names: in an intercommunicator, the other side.
static Members *in_comm(word comm) {
  Members *members;
  word group = 0;
  int found, inter;
  MPI(Comm_get_attr)(comm, comm_key, &members, &found);
  if (found) return members;
  MPI(Comm_test_inter)(comm, &inter);
  (inter ? MPI(Comm_remote_group) : MPI(Comm_group))(comm, &group);
  MPI(Comm_set_attr)(comm, comm_key, members = members_of_group(group));
  return members;
}

static Members *in_window(word window) {
  Members *members;
  word group = 0;
  int found;
  MPI(Win_get_attr)(window, window_key, &members, &found);
  if (found) return members;
  MPI(Win_get_group)(window, &group);
  MPI(Win_set_attr)(window, window_key, members = members_of_group(group));
  return members;
}

// -1 for MPI_PROC_NULL, MPI_ROOT, and a process of another world.
static int world_rank(Members *members, int rank) {
  if (rank < 0 || rank >= members->size) return -1;
  if (!members->world_ranks[rank]) {
    int translated;
    MPI(Group_translate_ranks)(members->group, 1, &rank, world_group, &translated);
    members->world_ranks[rank] = translated < 0 ? 1 : translated + 2;
  }
  return members->world_ranks[rank] - 2;
}

// ---- Counting

static bool recording;
static __thread int depth __attribute__((tls_model("initial-exec")));  // of nested MPI calls
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static uint64_t *sent, *received;  // by world rank; received only where the sender cannot tell
static uint64_t unrouted;          // the buffers of collectives whose pairs the MPI chooses

// What each start of a persistent request adds to one counter.
typedef struct Transfer {
  struct Transfer *next;
  word request;
  uint64_t *counter, bytes;
} Transfer;

static Transfer *persistent[1 << 12];

static Transfer **bucket(word request) { return &persistent[(request * 0x9e3779b97f4a7c15u) >> 52]; }

typedef struct {
  bool large;    // its counts are MPI_Count
  word request;  // where it has put a persistent request, or 0
} Call;

// One count and type for all peers, or an array of either.
typedef struct {
  word count, counts, type, types;
} Amount;

static void add(Call call, uint64_t *counter, Amount amount, int index) {
  int64_t count = call.large ? amount.count : (int)amount.count, size = 0;
  if (amount.counts)
    count = call.large ? ((int64_t *)amount.counts)[index] : ((int *)amount.counts)[index];
  if (count <= 0) return;
  MPI(Type_size_x)(amount.types ? handle_at(amount.types, index) : amount.type, &size);
  if (call.request) {
    word request = handle_at(call.request, 0);
    Transfer *transfer = allocate(0, sizeof(Transfer));
    *transfer = (Transfer){*bucket(request), request, counter, count * size};
    *bucket(request) = transfer;
  } else {
    *counter += count * size;
  }
}

static void add_for_peer(Call call, uint64_t *counters, int peer, Amount amount, int index) {
  if (peer >= 0 && peer != own_rank) add(call, &counters[peer], amount, index);
}

static void to_rank(Call call, Members *members, int rank, Amount amount) {
  add_for_peer(call, sent, world_rank(members, rank), amount, 0);
}

static void from_rank(Call call, Members *members, int rank, Amount amount) {
  add_for_peer(call, received, world_rank(members, rank), amount, 0);
}

static void to_all(Call call, word comm, Amount amount) {
  Members *members = in_comm(comm);
  for (int rank = 0; rank < members->size; rank++)
    add_for_peer(call, sent, world_rank(members, rank), amount, rank);
}

static void to_neighbours(Call call, word comm, Amount amount) {
  int topology, rank, count, sources = 0, weighted;
  MPI(Topo_test)(comm, &topology);
  MPI(Comm_rank)(comm, &rank);
  if (topology == abi.cartesian) {
    MPI(Cartdim_get)(comm, &count);
    count *= 2;
  } else if (topology == abi.graph) {
    MPI(Graph_neighbors_count)(comm, rank, &count);
  } else {
    MPI(Dist_graph_neighbors_count)(comm, &sources, &count, &weighted);
  }
  int *peers = allocate(2 * (count + sources), sizeof(int)), *ignored = peers + 2 * count;
  if (topology == abi.cartesian) {
    for (int i = 0; i < count; i += 2) MPI(Cart_shift)(comm, i / 2, 1, &peers[i], &peers[i + 1]);
  } else if (topology == abi.graph) {
    MPI(Graph_neighbors)(comm, rank, count, peers);
  } else {
    MPI(Dist_graph_neighbors)(comm, sources, ignored, ignored + sources, count, peers, peers + count);
  }
  for (int i = 0; i < count; i++)
    add_for_peer(call, sent, world_rank(in_comm(comm), peers[i]), amount, i);
  free(peers);
}

static void to_unknown(Call call, word comm, Amount amount) {
  int inter;  // there, some ranks need not pass a valid type
  MPI(Comm_test_inter)(comm, &inter);
  if (!inter && in_comm(comm)->size > 1) add(call, &unrouted, amount, 0);
}

static void started(int count, word requests) {
  for (int i = 0; i < count; i++) {
    word request = handle_at(requests, i);
    for (Transfer *transfer = *bucket(request); transfer; transfer = transfer->next)
      if (transfer->request == request) *transfer->counter += transfer->bytes;
  }
}

static void forget(word where) {
  word request = where ? handle_at(where, 0) : 0;
  for (Transfer **link = bucket(request), *transfer; (transfer = *link);) {
    if (transfer->request == request) {
      *link = transfer->next;
      free(transfer);
    } else {
      link = &transfer->next;
    }
  }
}

// ---- The start, and the end

static void start(void) {
  word parent = 0;
  scan_libraries();
  dl_iterate_phdr(clear_weak_references, NULL);
  if (!getenv("RANKPIN_TRAFFIC")) return;
  if (!find_abi()) {
    SAY("traffic is recorded only under Open MPI and MPICH's relatives, in their own ABIs");
    return;
  }
  MPI(Comm_get_parent)(&parent);
  if (handle(parent) != abi.null_comm) return;  // a spawned world would overwrite its parent's file
  MPI(Comm_rank)(abi.world, &own_rank);
  MPI(Comm_size)(abi.world, &world_size);
  MPI(Comm_group)(abi.world, &world_group);
  MPI(Comm_create_keyval)(copy_nothing, free_members, &comm_key, NULL);
  MPI(Win_create_keyval)(copy_nothing, free_members, &window_key, NULL);
  sent = allocate(world_size, sizeof *sent);
  received = allocate(world_size, sizeof *received);
  recording = true;
}

typedef struct {
  uint64_t sender, receiver, bytes;
} Entry;

typedef struct {
  uint64_t entries, bytes, unrouted, other_traffic;
} Summary;

// Says what was not seen, and opens the file if anything was.
static FILE *open_matrix(const Summary *summaries) {
  Summary all = {0};
  for (int rank = 0; rank < world_size; rank++) {
    all.entries += summaries[rank].entries, all.bytes += summaries[rank].bytes;
    all.unrouted += summaries[rank].unrouted, all.other_traffic |= summaries[rank].other_traffic;
  }
  char unseen[400];
  snprintf(unseen, sizeof unseen,
           "not recorded: broadcasts, reductions and allgathers (%.3g MB of buffers), MPI-IO, and"
           " what bypasses MPI, such as NCCL%s",
           all.unrouted / 1e6, all.other_traffic ? ", which this program has loaded" : "");
  SAY("recorded %.3g MB between %d ranks", all.bytes / 1e6, world_size);
  SAY("%s", unseen);
  if (!all.entries) return NULL;
  FILE *file = fopen(getenv("RANKPIN_TRAFFIC"), "w");
  if (!file) {
    SAY("rank 0 cannot write %s: %s", getenv("RANKPIN_TRAFFIC"), strerror(errno));
    return NULL;
  }
  fputs("%%MatrixMarket matrix coordinate integer general\n", file);
  fprintf(file, "%% Bytes from each world rank (row - 1) to each other (column - 1).\n%% %s\n", unseen);
  fprintf(file, "%d %d %" PRIu64 "\n", world_size, world_size, all.entries);
  return file;
}

static void finish(void) {
  Entry *entries = allocate(2 * world_size, sizeof(Entry));
  Summary *summaries = allocate(own_rank ? 0 : world_size, sizeof(Summary));
  scan_libraries();
  Summary own = {.unrouted = unrouted, .other_traffic = other_traffic};
  for (int peer = 0; peer < world_size; peer++) {
    if (sent[peer]) entries[own.entries++] = (Entry){own_rank, peer, sent[peer]};
    if (received[peer]) entries[own.entries++] = (Entry){peer, own_rank, received[peer]};
    own.bytes += sent[peer] + received[peer];
  }
  word comm = 0, status[8];
  recording = false;
  MPI(Comm_dup)(abi.world, &comm);
  MPI(Gather)(&own, (int)sizeof own, abi.byte, summaries, (int)sizeof own, abi.byte, 0, comm);
  if (own_rank) {
    MPI(Ssend)(entries, (int)(own.entries * sizeof(Entry)), abi.byte, 0, 0, comm);
  } else {
    FILE *file = open_matrix(summaries);
    for (int rank = 0; rank < world_size; rank++) {
      int count = summaries[rank].entries;
      if (rank) MPI(Recv)(entries, (int)(count * sizeof(Entry)), abi.byte, rank, 0, comm, status);
      for (Entry *entry = entries; file && entry < entries + count; entry++)
        fprintf(file, "%" PRIu64 " %" PRIu64 " %" PRIu64 "\n", entry->sender + 1,
                entry->receiver + 1, entry->bytes);
    }
    if (file && (ferror(file) | fclose(file))) {
      SAY("rank 0 cannot write %s: %s", getenv("RANKPIN_TRAFFIC"), strerror(errno));
      unlink(getenv("RANKPIN_TRAFFIC"));
    }
  }
  MPI(Comm_free)(&comm);
  free(entries);
  free(summaries);
}

// ---- Wrappers

#define COUNTING(statement)       \
  if (recording) {                \
    pthread_mutex_lock(&lock);    \
    statement;                    \
    pthread_mutex_unlock(&lock);  \
  }

// Only the outermost call counts, since one MPI function may be built on another.
#define WRAP_SYMBOL(symbol, parameters, arguments, before, after) \
  int symbol parameters {                                         \
    bool outermost = !depth++;                                    \
    if (outermost) { before; }                                    \
    int error = NEXT(symbol) arguments;                           \
    if (outermost && !error) { after; }                           \
    depth--;                                                      \
    return error;                                                 \
  }

// Fortran's bindings call the PMPI names of C.
#define WRAP(name, ...) WRAP_SYMBOL(MPI_##name, __VA_ARGS__) WRAP_SYMBOL(PMPI_##name, __VA_ARGS__)

WRAP(Init, (word argc, word argv), (argc, argv), , start())
WRAP(Init_thread, (word argc, word argv, word asked, word given), (argc, argv, asked, given), , start())
WRAP(Finalize, (void), (), if (recording) finish(), )
WRAP(Start, (word request), (request), , COUNTING(started(1, request)))
WRAP(Startall, (word count, word requests), (count, requests), , COUNTING(started(count, requests)))
WRAP(Request_free, (word request), (request), COUNTING(forget(request)), )
