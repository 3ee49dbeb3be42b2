/* The programs of spmd-cli/benches/scale/programs, with MPI, written the same way. Those files say
 * what each does. Change both together.
 *
 *     mpirun -n 2 programs solver 4 transpose 4 */

#include "timing.h"

#include <string.h>

enum { SIDE = 64, STEPS = 150, ORDER = 1024, TILE = 8, CELLS = 256, HIDDEN = (16 << 20) / 8 };

/* The time in communication. */
static double seconds;

#define TIMED(calls)                    \
    do {                                \
        double start = MPI_Wtime();     \
        calls;                          \
        seconds += MPI_Wtime() - start; \
    } while (0)

static double *zeros(size_t len) {
    double *data = calloc(len, sizeof(double));
    if (!data) fail("programs", "out of memory");
    return data;
}

#include "arrays.h"

struct solver {
    int len;
    double *solution, *residual, *direction, *product;
};

static double dot(const double *a, const double *b, int len) {
    double sum = 0;
    for (int i = 0; i < len; i++) sum += a[i] * b[i];
    TIMED(MPI_Allreduce(MPI_IN_PLACE, &sum, 1, MPI_DOUBLE, MPI_SUM, MPI_COMM_WORLD));
    return sum;
}

static void shift(int dest, int source, const double *row, double *halo) {
    MPI_Sendrecv(row, SIDE, MPI_DOUBLE, dest, 0, halo, SIDE, MPI_DOUBLE, source, 0, MPI_COMM_WORLD,
                 MPI_STATUS_IGNORE);
}

static void multiply(const struct solver *s) {
    int above = rank > 0 ? rank - 1 : MPI_PROC_NULL;
    int below = rank + 1 < ranks ? rank + 1 : MPI_PROC_NULL;
    double *top = s->direction, *own = top + SIDE, *bottom = own + s->len;
    TIMED(shift(above, below, own, bottom); shift(below, above, bottom - SIDE, top));
    for (int row = 0; row < s->len / SIDE; row++) {
        const double *rows = top + row * SIDE;
        for (int column = 0; column < SIDE; column++) {
            double left = column > 0 ? rows[SIDE + column - 1] : 0;
            double right = column + 1 < SIDE ? rows[SIDE + column + 1] : 0;
            s->product[row * SIDE + column] =
                4 * rows[SIDE + column] - rows[column] - rows[2 * SIDE + column] - left - right;
        }
    }
}

static void solve(const struct solver *s) {
    int len = s->len;
    double *direction = s->direction + SIDE;
    for (int i = 0; i < len; i++) direction[i] = 1;
    multiply(s);
    memset(s->solution, 0, len * sizeof(double));
    memcpy(s->residual, s->product, len * sizeof(double));
    memcpy(direction, s->product, len * sizeof(double));
    double norm = dot(s->residual, s->residual, len);

    for (int n = 0; n < STEPS; n++) {
        multiply(s);
        double step = norm / dot(direction, s->product, len), earlier = norm;
        for (int i = 0; i < len; i++) s->solution[i] += step * direction[i];
        for (int i = 0; i < len; i++) s->residual[i] -= step * s->product[i];
        norm = dot(s->residual, s->residual, len);
        double kept = norm / earlier;
        for (int i = 0; i < len; i++) direction[i] = s->residual[i] + kept * direction[i];
    }
}

static void solver_check(void *state, int root) {
    const struct solver *s = state;
    (void)root;
    solve(s);
    for (int i = 0; i < s->len; i++)
        if (!(fabs(s->solution[i] - 1) < 1e-6)) fail("solver", "did not find the solution");
}

static double solver_batch(void *state, long iterations) {
    seconds = 0;
    for (long n = 0; n < iterations; n++) solve(state);
    return seconds / (double)iterations;
}

static struct timing time_solver(long iterations) {
    if (SIDE % ranks) fail("solver", "the ranks must divide 64");
    int len = SIDE * SIDE / ranks;
    struct solver s = {len, zeros(len), zeros(len), zeros(len + 2 * SIDE), zeros(len)};
    return measure((struct work){&s, solver_check, solver_batch}, iterations);
}

struct transpose {
    int rows;
    double *matrix, *outgoing, *incoming;
};

static void transpose(const struct transpose *t) {
    int rows = t->rows, block = rows * rows;
    for (int first = 0; first < rows; first += TILE)
        for (int column = 0; column < ORDER; column++)
            for (int row = first; row < first + TILE; row++)
                t->outgoing[column * rows + row] = t->matrix[row * ORDER + column];
    TIMED(MPI_Alltoall(t->outgoing, block, MPI_DOUBLE, t->incoming, block, MPI_DOUBLE,
                       MPI_COMM_WORLD));
    for (int index = 0; index < ORDER; index++)
        memcpy(t->matrix + index % rows * ORDER + index / rows * rows, t->incoming + index * rows,
               rows * sizeof(double));
}

static void transpose_check(void *state, int root) {
    const struct transpose *t = state;
    (void)root;
    int len = t->rows * ORDER, first = rank * len;
    for (int i = 0; i < len; i++) t->matrix[i] = first + i;
    transpose(t);
    for (int place = first; place < first + len; place++)
        if (t->matrix[place - first] != place % ORDER * ORDER + place / ORDER)
            fail("transpose", "is wrong");
}

static double transpose_batch(void *state, long iterations) {
    seconds = 0;
    for (long n = 0; n < iterations; n++) transpose(state);
    return seconds / (double)iterations;
}

static struct timing time_transpose(long iterations) {
    if (ORDER / TILE % ranks) fail("transpose", "the ranks must divide 128");
    int rows = ORDER / ranks, len = rows * ORDER;
    struct transpose t = {rows, zeros(len), zeros(len), zeros(len)};
    return measure((struct work){&t, transpose_check, transpose_batch}, iterations);
}

struct step {
    int most;
    double *outgoing, *incoming, *cells;
    MPI_Request *requests;
};

static int halo_len(int most, long step, int from, int to) {
    return 1 + (int)((37 * step + 101 * from + 211 * to) % most);
}

static double step_run(const struct step *s, long step) {
    int most = s->most, count = 0;
    for (int peer = 0; peer < ranks; peer++) s->outgoing[peer * most] = (double)(step + 1);
    for (int peer = 0; peer < ranks; peer++)
        if (peer != rank)
            MPI_Irecv(s->incoming + peer * most, most, MPI_DOUBLE, peer, 0, MPI_COMM_WORLD,
                      &s->requests[count++]);
    for (int peer = 0; peer < ranks; peer++)
        if (peer != rank)
            MPI_Isend(s->outgoing + peer * most, halo_len(most, step, rank, peer), MPI_DOUBLE, peer,
                      0, MPI_COMM_WORLD, &s->requests[count++]);
    for (int i = 0; i < CELLS; i++) s->cells[i] = 0.5 * s->cells[i] + 1;
    MPI_Waitall(count, s->requests, MPI_STATUSES_IGNORE);
    double total = 0;
    for (int peer = 0; peer < ranks; peer++) total += s->incoming[peer * most];
    MPI_Allreduce(MPI_IN_PLACE, &total, 1, MPI_DOUBLE, MPI_SUM, MPI_COMM_WORLD);
    return total;
}

static void step_check(void *state, int step) {
    const struct step *s = state;
    int most = s->most, len = ranks * most;
    for (int i = 0; i < len; i++) s->outgoing[i] = rank * len + i, s->incoming[i] = 0;
    bool right = step_run(s, step) == ranks * (ranks - 1) * (step + 1);
    for (int peer = 0; peer < ranks; peer++)
        for (int i = 1; peer != rank && i < halo_len(most, step, peer, rank); i++)
            right &= s->incoming[peer * most + i] == peer * len + rank * most + i;
    for (int i = 0; i < CELLS; i++) right &= s->cells[i] >= 1;
    if (!right) fail("step", "is wrong");
}

static double step_batch(void *state, long iterations) {
    double start = MPI_Wtime();
    for (long step = 0; step < iterations; step++) step_run(state, step);
    return (MPI_Wtime() - start) / (double)iterations;
}

static struct timing time_step(int halo_bytes, long iterations) {
    int most = halo_bytes / (int)sizeof(double);
    MPI_Request requests[2 * ranks];
    struct step s = {most, zeros(ranks * most), zeros(ranks * most), zeros(CELLS), requests};
    return measure((struct work){&s, step_check, step_batch}, iterations);
}

static long exchange(long exchanges) {
    long value = rank;
    for (long n = 0; n < exchanges; n++) {
        MPI_Request requests[2];
        long outgoing = value + 1;
        MPI_Irecv(&value, 1, MPI_LONG, rank ^ 1, 0, MPI_COMM_WORLD, &requests[0]);
        MPI_Isend(&outgoing, 1, MPI_LONG, rank ^ 1, 0, MPI_COMM_WORLD, &requests[1]);
        MPI_Wait(&requests[0], MPI_STATUS_IGNORE);
        MPI_Wait(&requests[1], MPI_STATUS_IGNORE);
    }
    return value;
}

static void exchange_check(void *state, int root) {
    (void)state, (void)root;
    if (exchange(3) != (rank ^ 1) + 3) fail("exchange", "is wrong");
}

static double exchange_batch(void *state, long iterations) {
    (void)state;
    double start = MPI_Wtime();
    exchange(iterations);
    return (MPI_Wtime() - start) / (double)iterations;
}

static double reduce(double *data, double pause) {
    MPI_Request request;
    MPI_Barrier(MPI_COMM_WORLD);
    double start = MPI_Wtime();
    MPI_Iallreduce(MPI_IN_PLACE, data, HIDDEN, MPI_DOUBLE, MPI_SUM, MPI_COMM_WORLD, &request);
    usleep((useconds_t)(pause * 1e6));
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    double took = MPI_Wtime() - start;
    MPI_Allreduce(MPI_IN_PLACE, &took, 1, MPI_DOUBLE, MPI_MAX, MPI_COMM_WORLD);
    return took;
}

static void hiding_check(void *state, int root) {
    double *data = state;
    (void)root;
    for (int i = 0; i < HIDDEN; i++) data[i] = 1;
    reduce(data, 0.01);
    for (int i = 0; i < HIDDEN; i++)
        if (data[i] != ranks) fail("hiding", "the sum is wrong");
}

static double hiding_batch(void *state, long iterations) {
    (void)iterations;
    double alone = reduce(state, 0);
    return reduce(state, alone) / alone - 1;
}

static struct timing time_program(const char *name, long iterations) {
    if (strcmp(name, "solver") == 0) return time_solver(iterations);
    if (strcmp(name, "transpose") == 0) return time_transpose(iterations);
    if (strcmp(name, "step/8B") == 0) return time_step(8, iterations);
    if (strcmp(name, "step/3KiB") == 0) return time_step(3 << 10, iterations);
    if (strcmp(name, "halo/walls") == 0) return time_halo(false, iterations);
    if (strcmp(name, "halo/periodic") == 0) return time_halo(true, iterations);
    if (strcmp(name, "turn/slabs") == 0) return time_turn(false, iterations);
    if (strcmp(name, "turn/pencils") == 0) return time_turn(true, iterations);
    /* MPI has no scopes, so these two are the same here. */
    if (strcmp(name, "exchange") == 0 || strcmp(name, "scope") == 0)
        return measure((struct work){NULL, exchange_check, exchange_batch}, iterations);
    if (strcmp(name, "hiding") == 0)
        return measure((struct work){zeros(HIDDEN), hiding_check, hiding_batch}, iterations);
    fail(name, "no such program");
}

int main(int argc, char **argv) { return run_cases(argc, argv, time_program); }
