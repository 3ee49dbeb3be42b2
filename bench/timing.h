/* Times cases and prints them, function for function as timing.rs in spmd-cli/src/bench, which gives
 * the reasons. Change both together. */

#include "line.h"

enum { BATCHES = 5 };

static int rank, ranks;

struct work {
    void *state;
    void (*check)(void *state, int root);
    double (*batch)(void *state, long iterations); /* gives the seconds of one operation */
};

static _Noreturn void fail(const char *name, const char *why) {
    fprintf(stderr, "rank %d: %s: %s\n", rank, name, why);
    MPI_Abort(MPI_COMM_WORLD, 1);
    exit(1);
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

static void series(struct work work, long iterations, struct timing *timing) {
    double seconds[1 + BATCHES], lines[1 + BATCHES];
    for (int n = 0; n < 1 + BATCHES; n++) {
        MPI_Barrier(MPI_COMM_WORLD);
        seconds[n] = work.batch(work.state, iterations);
        lines[n] = line_time();
    }
    MPI_Allreduce(MPI_IN_PLACE, seconds, 1 + BATCHES, MPI_DOUBLE, MPI_MAX, MPI_COMM_WORLD);
    for (int n = 1; n <= BATCHES; n++)
        timing->batches[timing->count++] = (struct batch){seconds[n], lines[n - 1], lines[n]};
}

static struct timing measure(struct work work, long iterations) {
    work.check(work.state, 0);
    struct timing timing = {0};
    series(work, iterations, &timing);
    const struct batch *steady = timing.batches, *end = steady + BATCHES;
    while (steady < end && !alike(steady->before, steady->after)) steady++;
    if (steady < end && line_await_move(steady->before)) series(work, iterations, &timing);
    work.check(work.state, ranks - 1);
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

/* The arguments are names of cases, each followed by the operations in one batch. */
static int run_cases(int argc, char **argv, struct timing (*time_case)(const char *, long)) {
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);
    if (argc < 3 || argc % 2 == 0) fail("usage", "NAME ITERATIONS [NAME ITERATIONS]...");

    /* Printing waits for the end: forwarding output would take a core from the ranks. */
    struct timing timings[argc];
    line_open();
    settle();
    for (int i = 1; i < argc; i += 2) {
        if (atol(argv[i + 1]) < 1) fail(argv[i], "needs a number of iterations");
        timings[i] = time_case(argv[i], atol(argv[i + 1]));
    }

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
