/* The programs of spmd-cli/benches/scale/programs/arrays.rs, with MPI's subarray types. */

enum { CUBE = 128 };

#define EACH_CELL(shape, at)                          \
    for (at[0] = 0; at[0] < shape[0]; at[0]++)        \
        for (at[1] = 0; at[1] < shape[1]; at[1]++)    \
            for (at[2] = 0; at[2] < shape[2]; at[2]++)

/* A rank's cells, and the index in the whole array of the first. */
struct block {
    int start[3], shape[3];
    double *cells;
};

static struct block block_of(const int cut[3], int of_rank, int ghosts) {
    struct block b = {0};
    for (int axis = 2; axis >= 0; of_rank /= cut[axis--]) {
        if (CUBE % cut[axis]) fail("arrays", "the ranks must be a power of two");
        b.start[axis] = of_rank % cut[axis] * (CUBE / cut[axis]) - ghosts;
        b.shape[axis] = CUBE / cut[axis] + 2 * ghosts;
    }
    return b;
}

static struct block own_block(const int cut[3], int ghosts) {
    struct block b = block_of(cut, rank, ghosts);
    b.cells = zeros((size_t)b.shape[0] * b.shape[1] * b.shape[2]);
    return b;
}

static double cell_value(const struct block *b, const int at[3], bool periodic) {
    int number = 0;
    for (int axis = 0; axis < 3; axis++) {
        int index = b->start[axis] + at[axis];
        if (!periodic && (index < 0 || index >= CUBE)) return 0;
        number = number * CUBE + (index + CUBE) % CUBE;
    }
    return 1 + number;
}

/* Numbers the owned cells, and clears the ghosts. */
static void fill_block(const struct block *b, int ghosts) {
    double *cell = b->cells;
    int at[3];
    EACH_CELL(b->shape, at) {
        bool owned = true;
        for (int axis = 0; axis < 3; axis++)
            owned &= at[axis] >= ghosts && at[axis] < b->shape[axis] - ghosts;
        *cell++ = owned ? cell_value(b, at, false) : 0;
    }
}

static void check_block(const struct block *b, bool periodic) {
    const double *cell = b->cells;
    int at[3];
    EACH_CELL(b->shape, at) if (*cell++ != cell_value(b, at, periodic)) fail("arrays", "a cell is wrong");
}

static MPI_Datatype subarray(const struct block *b, const int shape[3], const int start[3]) {
    MPI_Datatype type;
    MPI_Type_create_subarray(3, b->shape, shape, start, MPI_ORDER_C, MPI_DOUBLE, &type);
    MPI_Type_commit(&type);
    return type;
}

/* The axes take turns. A layer spans the ghosts of the other axes, which carries the corners along. */
struct halo {
    struct block block;
    bool periodic;
    MPI_Comm grid;
    int neighbours[3][2];
    MPI_Datatype edges[3][2], ghosts[3][2];
};

static double halo_batch(void *state, long iterations) {
    const struct halo *h = state;
    double start = MPI_Wtime();
    for (long n = 0; n < iterations; n++)
        for (int axis = 0; axis < 3; axis++)
            for (int side = 0; side < 2; side++)
                MPI_Sendrecv(h->block.cells, 1, h->edges[axis][side], h->neighbours[axis][side], 0,
                             h->block.cells, 1, h->ghosts[axis][!side], h->neighbours[axis][!side], 0,
                             h->grid, MPI_STATUS_IGNORE);
    return (MPI_Wtime() - start) / (double)iterations;
}

static void halo_check(void *state, int root) {
    const struct halo *h = state;
    (void)root;
    fill_block(&h->block, 1);
    halo_batch(state, 1);
    check_block(&h->block, h->periodic);
}

static MPI_Datatype layer(const struct block *b, int axis, int index) {
    int shape[3] = {b->shape[0], b->shape[1], b->shape[2]}, start[3] = {0};
    shape[axis] = 1, start[axis] = index;
    return subarray(b, shape, start);
}

static struct timing time_halo(bool periodic, long iterations) {
    int cut[3] = {0};
    MPI_Dims_create(ranks, 3, cut);
    struct halo h = {.block = own_block(cut, 1), .periodic = periodic};
    MPI_Cart_create(MPI_COMM_WORLD, 3, cut, (int[]){periodic, periodic, periodic}, 0, &h.grid);
    for (int axis = 0; axis < 3; axis++) {
        int last = h.block.shape[axis] - 1;
        MPI_Cart_shift(h.grid, axis, 1, &h.neighbours[axis][0], &h.neighbours[axis][1]);
        for (int side = 0; side < 2; side++) {
            h.edges[axis][side] = layer(&h.block, axis, side ? last - 1 : 1);
            h.ghosts[axis][side] = layer(&h.block, axis, side ? last : 0);
        }
    }
    struct timing timing = measure((struct work){&h, halo_check, halo_batch}, iterations);
    free(h.block.cells);
    return timing;
}

/* One MPI_Alltoallw among the ranks that have cells for each other. */
struct turn {
    struct block from, to;
    MPI_Comm line;
    int *ones, *offsets;
    MPI_Datatype *sent, *received;
};

static double turn_batch(void *state, long iterations) {
    const struct turn *t = state;
    double start = MPI_Wtime();
    for (long n = 0; n < iterations; n++)
        MPI_Alltoallw(t->from.cells, t->ones, t->offsets, t->sent, t->to.cells, t->ones, t->offsets,
                      t->received, t->line);
    return (MPI_Wtime() - start) / (double)iterations;
}

static void turn_check(void *state, int root) {
    const struct turn *t = state;
    (void)root;
    fill_block(&t->from, 0);
    fill_block(&t->to, CUBE);
    turn_batch(state, 1);
    check_block(&t->to, false);
}

/* The cells of our block that the other has too. */
static MPI_Datatype common(const struct block *ours, struct block other) {
    int shape[3], start[3];
    for (int axis = 0; axis < 3; axis++) {
        bool whole = ours->shape[axis] <= other.shape[axis];
        shape[axis] = whole ? ours->shape[axis] : other.shape[axis];
        start[axis] = whole ? 0 : other.start[axis] - ours->start[axis];
    }
    return subarray(ours, shape, start);
}

static struct timing time_turn(bool pencils, long iterations) {
    int rows = 1;
    while (pencils && 4 * rows * rows <= ranks) rows *= 2;
    int count = ranks / rows, first = rank / count * count, ones[count], offsets[count];
    const int *from = pencils ? (int[]){rows, count, 1} : (int[]){count, 1, 1};
    const int *to = pencils ? (int[]){rows, 1, count} : (int[]){1, count, 1};
    MPI_Datatype sent[count], received[count];
    struct turn t = {own_block(from, 0), own_block(to, 0), MPI_COMM_NULL, ones, offsets, sent, received};
    MPI_Comm_split(MPI_COMM_WORLD, first, rank, &t.line);
    for (int peer = 0; peer < count; peer++) {
        ones[peer] = 1, offsets[peer] = 0;
        sent[peer] = common(&t.from, block_of(to, first + peer, 0));
        received[peer] = common(&t.to, block_of(from, first + peer, 0));
    }
    struct timing timing = measure((struct work){&t, turn_check, turn_batch}, iterations);
    free(t.from.cells), free(t.to.cells);
    return timing;
}
