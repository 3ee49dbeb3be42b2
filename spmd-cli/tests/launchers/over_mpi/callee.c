/* The C side of a Rust program. Every function takes and returns an int. */

#include <mpi.h>

#ifdef MPI_ABI_VERSION
#define MPI_Comm_c2f MPI_Comm_toint
#define MPI_Comm_f2c MPI_Comm_fromint
#endif

/* The job's ranks in the communicator, in its order, as the digits of a number that begins with 9.
 * It frees the communicator. */
int members(int handle) {
    MPI_Comm comm = MPI_Comm_f2c(handle);
    int rank, size, ranks[8], digits = 9;
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(comm, &size);
    MPI_Allgather(&rank, 1, MPI_INT, ranks, 1, MPI_INT, comm);
    for (int place = 0; place < size; place++) digits = 10 * digits + ranks[place];
    MPI_Comm_free(&comm);
    return digits;
}

static int duplicates;

static int on_copy(MPI_Comm comm, int key, void *state, void *from, void *to, int *is_copied) {
    duplicates++;
    *(void **)to = from;
    *is_copied = 1;
    return MPI_SUCCESS;
}

static int on_free(MPI_Comm comm, int key, void *value, void *state) {
    duplicates--;
    return MPI_SUCCESS;
}

/* How many duplicates of the job's communicator exist. */
int count_duplicates(int unused) { return duplicates; }

/* Returns the handle of the whole job. */
int start(int with_threads) {
    int provided, key;
    MPI_Init_thread(0, 0, with_threads ? MPI_THREAD_MULTIPLE : MPI_THREAD_FUNNELED, &provided);
    MPI_Comm_create_keyval(on_copy, on_free, &key, 0);
    MPI_Comm_set_attr(MPI_COMM_WORLD, key, 0);
    return MPI_Comm_c2f(MPI_COMM_WORLD);
}

int no_communicator(int unused) { return MPI_Comm_c2f(MPI_COMM_NULL); }

/* Between the two ranks of the job. */
int intercommunicator(int rank) {
    MPI_Comm inter;
    MPI_Intercomm_create(MPI_COMM_SELF, 0, MPI_COMM_WORLD, 1 - rank, 0, &inter);
    return MPI_Comm_c2f(inter);
}

int release(int handle) {
    MPI_Comm comm = MPI_Comm_f2c(handle);
    return MPI_Comm_free(&comm);
}

int finalize(int unused) { return MPI_Finalize(); }
