/* Times a cache line between two ranks, function for function as line.rs in spmd-cli/src/bench,
 * which gives the reasons. Change both together. A time that is not known is infinite here. */

#define _DEFAULT_SOURCE

#include <fcntl.h>
#include <math.h>
#include <mpi.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

enum { PAGE_BYTES = 4096, SAMPLES = 5, ROUND_TRIPS = 32, PAUSE_MICROSECONDS = 20000, PAUSES = 25 };
static const double LIMIT_SECONDS = 0.005;

static struct {
    _Atomic uint64_t *counter; /* null if the ranks have no line */
    uint64_t timings;
    int rank, pauses_left;
} line = {.pauses_left = PAUSES};

static bool alike(double a, double b) { return a < 2 * b && b < 2 * a; }

static int ascending(const void *left, const void *right) {
    double a = *(const double *)left, b = *(const double *)right;
    return (a > b) - (a < b);
}

static void line_open(void) {
    int ranks, file = -1;
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);
    MPI_Comm_rank(MPI_COMM_WORLD, &line.rank);
    if (ranks != 2) return;

    char path[] = "/dev/shm/spmd-bench-XXXXXX";
    if (line.rank == 0) file = mkstemp(path);
    bool usable = line.rank != 0 || (file >= 0 && posix_fallocate(file, 0, PAGE_BYTES) == 0);
    MPI_Bcast(path, sizeof path, MPI_CHAR, 0, MPI_COMM_WORLD);
    if (line.rank == 1) file = open(path, O_RDWR);
    void *page = mmap(NULL, PAGE_BYTES, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    int both = usable && page != MAP_FAILED;
    MPI_Allreduce(MPI_IN_PLACE, &both, 1, MPI_INT, MPI_MIN, MPI_COMM_WORLD);
    if (line.rank == 0 && file >= 0) unlink(path);
    if (both) line.counter = page;
}

static double line_bounce(void) {
    _Atomic uint64_t *counter = line.counter;
    uint64_t count = (++line.timings << 32) + (uint64_t)line.rank;
    if (line.rank == 0) atomic_store_explicit(counter, count, memory_order_release);
    double deadline = MPI_Wtime() + LIMIT_SECONDS, samples[SAMPLES];
    for (int sample = 0; sample < SAMPLES; sample++) {
        double start = MPI_Wtime();
        for (int trip = 0; trip < ROUND_TRIPS; trip++) {
            unsigned looks = 0;
            while (atomic_load_explicit(counter, memory_order_acquire) != count)
                if (++looks % 4096 == 0 && MPI_Wtime() > deadline) return INFINITY;
            atomic_store_explicit(counter, count + 1, memory_order_release);
            count += 2;
        }
        samples[sample] = (MPI_Wtime() - start) / (2 * ROUND_TRIPS);
    }
    qsort(samples, SAMPLES, sizeof *samples, ascending);
    return samples[SAMPLES / 2];
}

static double line_time(void) {
    if (!line.counter) return INFINITY;
    double seconds = line_bounce();
    MPI_Allreduce(MPI_IN_PLACE, &seconds, 1, MPI_DOUBLE, MPI_MAX, MPI_COMM_WORLD);
    return seconds;
}

static bool line_await_move(double seconds) {
    while (line.pauses_left > 0) {
        line.pauses_left--;
        usleep(PAUSE_MICROSECONDS);
        MPI_Barrier(MPI_COMM_WORLD);
        double now = line_time();
        if (isfinite(now) && !alike(now, seconds)) {
            line.pauses_left = PAUSES;
            return true;
        }
    }
    return false;
}
