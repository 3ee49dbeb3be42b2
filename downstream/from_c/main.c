/* Has the library of lib.rs average a value over the ranks, while MPI sums the same one. */

#include <mpi.h>
#include <stdio.h>

struct session;
struct session *monitor_open(int comm);
double monitor_record(struct session *session, double value);
int monitor_close(struct session *session);

int main(int argc, char **argv) {
    /* At this level the library's request moves while this program is in a call of MPI's. */
    int level, rank, size;
    MPI_Init_thread(&argc, &argv, MPI_THREAD_MULTIPLE, &level);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    struct session *session = monitor_open(MPI_Comm_c2f(MPI_COMM_WORLD));
    if (!session) MPI_Abort(MPI_COMM_WORLD, 1);

    double sum = 0, mean = 0;
    for (int step = 1; step <= 5; step++) {
        double value = step * rank;
        mean = monitor_record(session, value);
        if (mean != sum / size) MPI_Abort(MPI_COMM_WORLD, 2);
        MPI_Allreduce(&value, &sum, 1, MPI_DOUBLE, MPI_SUM, MPI_COMM_WORLD);
    }
    if (rank == 0) printf("the last mean but one was %g\n", mean);

    int status = monitor_close(session);
    MPI_Finalize();
    return status;
}
