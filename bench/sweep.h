/* Finds the place in a page at which a buffer makes a case slowest, as sweep.rs in
 * spmd-cli/src/bench, which gives the reasons. Change both together. Include it after timing.h. */

enum { OFFSETS = PAGE_BYTES / sizeof(double), GROUPS = 16, GROUP = OFFSETS / GROUPS, PASSES = 3 };

static double median(double *values, size_t count) {
    qsort(values, count, sizeof *values, ascending);
    return values[count / 2];
}

static size_t worst_offset(double (*time)(void *state, size_t offset), void *state) {
    double slowness[OFFSETS][PASSES];
    for (int pass = 0; pass < PASSES; pass++)
        for (int group = 0; group < GROUPS; group++) {
            double seconds[GROUP], sorted[GROUP];
            for (int n = 0; n < GROUP; n++)
                sorted[n] = seconds[n] = time(state, (group + n * GROUPS) * sizeof(double));
            double usual = median(sorted, GROUP);
            for (int n = 0; n < GROUP; n++) slowness[group + n * GROUPS][pass] = seconds[n] / usual;
        }
    size_t worst = 0;
    for (size_t place = 0; place < OFFSETS; place++)
        if (median(slowness[place], PASSES) >= median(slowness[worst], PASSES)) worst = place;
    return worst * sizeof(double);
}
