/* Each rank adds up its share of the area under 4 / (1 + x^2), which is pi. */
#include <mpi.h>
#include <stdio.h>

int main(int argc, char **argv) {
    const int strips = 1000000;
    int rank, ranks, length;
    char node[MPI_MAX_PROCESSOR_NAME];
    double share = 0, pi;

    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);
    MPI_Get_processor_name(node, &length);
    for (int strip = rank; strip < strips; strip += ranks) {
        double x = (strip + 0.5) / strips;
        share += 4 / (1 + x * x) / strips;
    }
    printf("rank %d of %d on %s has %.6f\n", rank, ranks, node, share);
    MPI_Reduce(&share, &pi, 1, MPI_DOUBLE, MPI_SUM, 0, MPI_COMM_WORLD);
    if (rank == 0) printf("pi is %.8f\n", pi);
    return MPI_Finalize();
}
