/* The cases of `spmd bench`, with MPI: the same buffers, checks and timing, function for function,
 * as workload.rs and timing.rs in spmd-cli/src/bench. Change both together.
 *
 *     mpirun -n 2 cases ping-pong/8B 2048 all-reduce/1MiB 63 ...
 *
 * Each name is followed by the operations in one batch. The driver takes both from the output of
 * `spmd bench --json`, so the two programs cannot drift apart in the work that they do. */

#include "line.h"

#include <math.h>
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { BATCHES = 5, BURST_MESSAGES = 64, TAG = 0 };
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
};

static int rank, ranks;

static _Noreturn void fail(const char *name, const char *why) {
    fprintf(stderr, "rank %d: %s: %s\n", rank, name, why);
    MPI_Abort(MPI_COMM_WORLD, 1);
    exit(1);
}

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
        if (strcmp(unit, "B") == 0) return count;
        if (strcmp(unit, "KiB") == 0) return count << 10;
        if (strcmp(unit, "MiB") == 0) return count << 20;
    }
    fail(name, "a size is up to 1024 B, KiB or MiB");
}

static struct workload workload_new(const char *name) {
    struct workload w = {.name = name, .operation = operation_of(name)};
    if ((w.operation == PING_PONG || w.operation == BURST) && ranks != 2)
        fail(name, "needs exactly 2 ranks");
    w.data_len = bytes_of(name) / sizeof(double);
    w.len = (int)w.data_len;
    if (w.operation == BURST) w.data_len *= BURST_MESSAGES;
    if (w.operation == ALL_TO_ALL) w.outgoing_len = w.data_len *= (size_t)ranks;
    /* calloc is what Rust's vec![0.0; n] calls, so alignment and paging are alike. */
    w.data = calloc(w.data_len, sizeof(double));
    w.outgoing = calloc(w.outgoing_len, sizeof(double));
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

static void check(const struct workload *w, int root) {
    size_t len = (size_t)w->len;
    for (size_t i = 0; i < w->data_len; i++) w->data[i] = value(rank, i);
    for (size_t i = 0; i < w->outgoing_len; i++) w->outgoing[i] = -value(rank, i);
    step(w, root);

    for (size_t i = 0; i < w->data_len; i++) {
        double expected = value(root, i);
        if (w->operation == ALL_REDUCE) expected = (value(0, i) + value(ranks - 1, i)) * ranks / 2;
        if (w->operation == ALL_TO_ALL)
            expected = -value((int)(i / len), (size_t)rank * len + i % len);
        if (w->data[i] != expected) fail(w->name, "wrong data arrived");
    }
}

static void settle(void) {
    double start = MPI_Wtime(), busy;
    do {
        busy = MPI_Wtime() - start;
        MPI_Allreduce(MPI_IN_PLACE, &busy, 1, MPI_DOUBLE, MPI_MAX, MPI_COMM_WORLD);
    } while (busy < 0.05);
}

struct batch {
    double seconds, before, after; /* of one operation, and of the line around the batch */
};

struct timing {
    int count;
    struct batch batches[2 * BATCHES];
};

static double batch(const struct workload *w, long iterations, int *root) {
    MPI_Barrier(MPI_COMM_WORLD);
    double start = MPI_Wtime();
    for (long i = 0; i < iterations; i++) {
        step(w, *root);
        if (w->operation == BROADCAST) *root = *root + 1 == ranks ? 0 : *root + 1;
    }
    MPI_Barrier(MPI_COMM_WORLD);
    return (MPI_Wtime() - start) / (double)(iterations * (w->operation == PING_PONG ? 2 : 1));
}

static void series(const struct workload *w, long iterations, int *root, struct timing *timing) {
    double seconds[1 + BATCHES], lines[1 + BATCHES];
    for (int n = 0; n < 1 + BATCHES; n++) {
        seconds[n] = batch(w, iterations, root);
        lines[n] = line_time();
    }
    MPI_Allreduce(MPI_IN_PLACE, seconds, 1 + BATCHES, MPI_DOUBLE, MPI_MAX, MPI_COMM_WORLD);
    for (int n = 1; n <= BATCHES; n++)
        timing->batches[timing->count++] = (struct batch){seconds[n], lines[n - 1], lines[n]};
}

static struct timing measure(const char *name, long iterations) {
    if (iterations < 1) fail(name, "needs a number of iterations");
    struct workload w = workload_new(name);
    check(&w, 0);

    struct timing timing = {0};
    int root = 0;
    series(&w, iterations, &root, &timing);
    const struct batch *steady = timing.batches, *end = steady + BATCHES;
    while (steady < end && !alike(steady->before, steady->after)) steady++;
    if (steady < end && line_await_move(steady->before)) series(&w, iterations, &root, &timing);

    check(&w, ranks - 1);
    free(w.data);
    free(w.outgoing);
    return timing;
}

static void print_number(double value, const char *then) {
    if (isfinite(value)) printf("%.4e%s", value, then);
    else printf("null%s", then);
}

static void print_case(const char *name, long iterations, const struct timing *timing) {
    printf("{\"name\":\"%s\",\"iterations\":%ld,\"batches\":[", name, iterations);
    for (int n = 0; n < timing->count; n++) {
        printf("%s{\"seconds\":", n ? "," : "");
        print_number(timing->batches[n].seconds, ",\"line_seconds\":[");
        print_number(timing->batches[n].before, ",");
        print_number(timing->batches[n].after, "]}");
    }
    printf("]}");
}

int main(int argc, char **argv) {
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);
    if (argc < 3 || argc % 2 == 0) fail("usage", "cases NAME ITERATIONS [NAME ITERATIONS]...");

    /* Printing waits for the end: forwarding output would take a core from the ranks. */
    struct timing timings[argc];
    line_open();
    settle();
    for (int i = 1; i < argc; i += 2) timings[i] = measure(argv[i], atol(argv[i + 1]));

    if (rank == 0) {
        printf("{\"ranks\":%d,\"cases\":[", ranks);
        for (int i = 1; i < argc; i += 2) {
            if (i > 1) printf(",");
            print_case(argv[i], atol(argv[i + 1]), &timings[i]);
        }
        printf("]}\n");
        fflush(stdout);
    }
    MPI_Finalize();
    return 0;
}
