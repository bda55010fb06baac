/* The workloads of bare.c on MPI, for two ranks. */

#include <mpi.h>
#include <string.h>

#include "measure.h"

static char source[LARGE], sink[LARGE];
static int peer;
static MPI_Win window;

static void say(void)
{
    MPI_Send(source, 8, MPI_BYTE, peer, 0, MPI_COMM_WORLD);
}

static void hear(void)
{
    MPI_Recv(sink, 8, MPI_BYTE, peer, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
}

static void stream(int windows, size_t len)
{
    MPI_Request requests[WINDOW];
    while (windows--) {
        for (int i = 0; i < WINDOW; i++)
            leads ? MPI_Isend(source, len, MPI_BYTE, peer, 1, MPI_COMM_WORLD, &requests[i])
                  : MPI_Irecv(sink, len, MPI_BYTE, peer, 1, MPI_COMM_WORLD, &requests[i]);
        MPI_Waitall(WINDOW, requests, MPI_STATUSES_IGNORE);
        leads ? hear() : say();
    }
}

static void large_writes(int windows)
{
    while (leads && windows--) {
        for (int i = 0; i < WINDOW; i++)
            MPI_Put(source, LARGE, MPI_BYTE, peer, 0, LARGE, MPI_BYTE, window);
        MPI_Win_flush(peer, window);
    }
    leads ? say() : hear();
}

int main(int argc, char **argv)
{
    int rank;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    leads = rank == 0;
    peer = !rank;
    memset(source, 1, LARGE);
    MPI_Win_create(sink, LARGE, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &window);
    MPI_Win_lock_all(0, window);
    report();
    MPI_Win_unlock_all(window);
    MPI_Win_free(&window);
    return MPI_Finalize();
}
