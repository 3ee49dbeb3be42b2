/* The cases of `spmd bench`, with MPI: the same buffers, checks and timing, function for function,
 * as workload.rs in spmd-cli/src/bench. Change both together.
 *
 *     mpirun -n 2 cases ping-pong/8B 2048 all-reduce/1MiB 63 ...
 *
 * Each name is followed by the operations in one batch. The driver takes both from the output of
 * `spmd bench --json`, so the two programs cannot drift apart in the work that they do. */

#include "timing.h"

#include "sweep.h"

#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { BURST_MESSAGES = 64, TAG = 0, PROBES = 4 };
enum operation { PING_PONG, BURST, BARRIER, ALL_REDUCE, BROADCAST, ALL_TO_ALL, OPERATIONS };

static const char *const NAMES[OPERATIONS] = {
    "ping-pong", "burst", "barrier", "all-reduce", "broadcast", "all-to-all",
};

struct workload {
    const char *name;
    enum operation operation;
    int len; /* elements in one message, buffer or block */
    size_t data_len, outgoing_len;
    double *data, *outgoing;
    double *data_store, *outgoing_store; /* where the allocator put them */
    bool is_swept;
    int root; /* leads the next timed operation */
};

static enum operation operation_of(const char *name) {
    size_t len = strcspn(name, "/");
    for (enum operation operation = 0; operation < OPERATIONS; operation++)
        if (strlen(NAMES[operation]) == len && strncmp(name, NAMES[operation], len) == 0)
            return operation;
    fail(name, "no such operation");
}

static size_t bytes_of(const char *name) {
    const char *slash = strchr(name, '/');
    if (!slash) return 0;
    char *unit;
    size_t count = strtoul(slash + 1, &unit, 10);
    if (count <= 1024) {
        if (strncmp(unit, "B", 1) == 0) return count;
        if (strncmp(unit, "KiB", 3) == 0) return count << 10;
        if (strncmp(unit, "MiB", 3) == 0) return count << 20;
    }
    fail(name, "a size is up to 1024 B, KiB or MiB");
}

static struct workload workload_new(const char *name) {
    struct workload w = {.name = name, .operation = operation_of(name)};
    w.is_swept = strstr(name, "@worst") != NULL;
    if ((w.is_swept || w.operation == PING_PONG || w.operation == BURST) && ranks != 2)
        fail(name, "needs exactly 2 ranks");
    w.data_len = bytes_of(name) / sizeof(double);
    w.len = (int)w.data_len;
    if (w.operation == BURST) w.data_len *= BURST_MESSAGES;
    if (w.operation == ALL_TO_ALL) w.outgoing_len = w.data_len *= (size_t)ranks;
    /* calloc is what Rust's vec![0.0; n] calls, so alignment and paging are alike. */
    size_t spare = w.is_swept ? OFFSETS : 0;
    w.data = w.data_store = calloc(w.data_len + spare, sizeof(double));
    w.outgoing = w.outgoing_store = calloc(w.outgoing_len + spare, sizeof(double));
    if ((w.data_len && !w.data) || (w.outgoing_len && !w.outgoing)) fail(name, "out of memory");
    return w;
}

static void send_to(int peer, const double *data, int len) {
    MPI_Send(data, len, MPI_DOUBLE, peer, TAG, MPI_COMM_WORLD);
}

static void recv_from(int peer, double *data, int len) {
    MPI_Recv(data, len, MPI_DOUBLE, peer, TAG, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
}

static void step(const struct workload *w, int root) {
    int peer = rank ^ 1;
    switch (w->operation) {
    case PING_PONG:
        if (rank == root) send_to(peer, w->data, w->len);
        recv_from(peer, w->data, w->len);
        if (rank != root) send_to(peer, w->data, w->len);
        break;
    case BURST:
        if (rank == root) {
            for (int i = 0; i < BURST_MESSAGES; i++) send_to(peer, w->data + i * w->len, w->len);
            recv_from(peer, w->data, w->len);
        } else {
            for (int i = 0; i < BURST_MESSAGES; i++) recv_from(peer, w->data + i * w->len, w->len);
            send_to(peer, w->data, w->len);
        }
        break;
    case BARRIER:
        MPI_Barrier(MPI_COMM_WORLD);
        break;
    case ALL_REDUCE:
        MPI_Allreduce(MPI_IN_PLACE, w->data, w->len, MPI_DOUBLE, MPI_SUM, MPI_COMM_WORLD);
        break;
    case BROADCAST:
        MPI_Bcast(w->data, w->len, MPI_DOUBLE, root, MPI_COMM_WORLD);
        break;
    case ALL_TO_ALL:
        MPI_Alltoall(w->outgoing, w->len, MPI_DOUBLE, w->data, w->len, MPI_DOUBLE, MPI_COMM_WORLD);
        break;
    case OPERATIONS:
        break;
    }
}

static double value(int owner, size_t index) {
    return (double)(index + 1) + (double)owner * (1 << 24);
}

static void fill(const struct workload *w) {
    for (size_t i = 0; i < w->data_len; i++) w->data[i] = value(rank, i);
    for (size_t i = 0; i < w->outgoing_len; i++) w->outgoing[i] = -value(rank, i);
}

static void check(void *state, int root) {
    const struct workload *w = state;
    size_t len = (size_t)w->len;
    fill(w);
    step(w, root);

    for (size_t i = 0; i < w->data_len; i++) {
        double expected = value(root, i);
        if (w->operation == ALL_REDUCE) expected = (value(0, i) + value(ranks - 1, i)) * ranks / 2;
        if (w->operation == ALL_TO_ALL)
            expected = -value((int)(i / len), (size_t)rank * len + i % len);
        if (w->data[i] != expected) fail(w->name, "wrong data arrived");
    }
}

static double batch(void *state, long iterations) {
    struct workload *w = state;
    double start = MPI_Wtime();
    for (long i = 0; i < iterations; i++) {
        step(w, w->root);
        if (w->operation == BROADCAST) w->root = w->root + 1 == ranks ? 0 : w->root + 1;
    }
    MPI_Barrier(MPI_COMM_WORLD);
    return (MPI_Wtime() - start) / (double)(iterations * (w->operation == PING_PONG ? 2 : 1));
}

static double *placed(double *store, size_t offset) {
    return store + (offset - (uintptr_t)store) % PAGE_BYTES / sizeof(double);
}

static double time_at(void *state, size_t offset) {
    struct workload *w = state;
    w->data = placed(w->data_store, offset * (size_t)rank);
    double seconds = batch(w, PROBES);
    MPI_Allreduce(MPI_IN_PLACE, &seconds, 1, MPI_DOUBLE, MPI_MAX, MPI_COMM_WORLD);
    return seconds;
}

static void sweep(struct workload *w) {
    w->outgoing = placed(w->outgoing_store, 0);
    fill(w);
    size_t worst = worst_offset(time_at, w);
    w->data = placed(w->data_store, worst * (size_t)rank);
}

static struct timing time_case(const char *name, long iterations) {
    struct workload w = workload_new(name);
    if (w.is_swept) sweep(&w);
    struct timing timing = measure((struct work){&w, check, batch}, iterations);
    free(w.data_store);
    free(w.outgoing_store);
    return timing;
}

int main(int argc, char **argv) { return run_cases(argc, argv, time_case); }
