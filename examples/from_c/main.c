/* Splits the job into its even and its odd ranks. Each half adds up its numbers twice: with MPI, and
 * with the Rust library of lib.rs. The large ones cancel, so the sum is the size of the half. */

#include <mpi.h>
#include <stddef.h>
#include <stdio.h>

int exact_sum(int comm, const double *values, size_t count, double *sum);

int main(int argc, char **argv) {
    MPI_Init(&argc, &argv);
    int rank, place, size;
    MPI_Comm half;
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_split(MPI_COMM_WORLD, rank % 2, rank, &half);
    MPI_Comm_rank(half, &place);
    MPI_Comm_size(half, &size);

    double values[] = {1e100, 1, -1e100}, exact, rounded = values[0] + values[1] + values[2];
#ifdef MPI_ABI_VERSION
    int handle = MPI_Comm_toint(half);
#else
    int handle = MPI_Comm_c2f(half);
#endif
    if (exact_sum(handle, values, 3, &exact) != 0) MPI_Abort(MPI_COMM_WORLD, 1);
    MPI_Allreduce(MPI_IN_PLACE, &rounded, 1, MPI_DOUBLE, MPI_SUM, half);
    if (place == 0) printf("half %d: MPI has %g, and spmd %g\n", rank % 2, rounded, exact);

    MPI_Comm_free(&half);
    MPI_Finalize();
    return exact != size;
}
