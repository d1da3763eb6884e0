/* Two MPI ranks, and ten messages of 1 MiB. With `fresh`, each message has a buffer of its own. */
#include <stdlib.h>
#include <string.h>

/* Open MPI's own declarations, so that its headers need not be installed. */
extern char ompi_mpi_comm_world[], ompi_mpi_byte[];
int MPI_Init(int *, char ***), MPI_Comm_rank(void *, int *), MPI_Finalize(void);
int MPI_Send(void *, int, void *, int, int, void *), MPI_Recv(void *, int, void *, int, int, void *, void *);
int MPI_Iprobe(int, int, void *, int *, void *), sched_yield(void);

/* The receiver waits for the last message, and leaves the others with UCX meanwhile. */
static void unmatched(int rank)
{
	static char message[4096];
	/* The pool must grow twice from one stack, and timing decides from which it grows. This makes it grow five times. */
	const int count = 22000;
	int is_there = 0;

	for (int at = 0; rank == 0 && at <= count; at++)
		MPI_Send(message, sizeof(message), ompi_mpi_byte, 1, at == count, ompi_mpi_comm_world);
	while (rank == 1 && !is_there)
		MPI_Iprobe(0, 1, ompi_mpi_comm_world, &is_there, NULL), sched_yield();
	for (int at = 0; rank == 1 && at <= count; at++)
		MPI_Recv(message, sizeof(message), ompi_mpi_byte, 0, at == count, ompi_mpi_comm_world, NULL);
}

int main(int count, char **words)
{
	const int size = 1 << 20;
	char *buffer = NULL;
	int rank;

	MPI_Init(&count, &words);
	MPI_Comm_rank(ompi_mpi_comm_world, &rank);
	if (count > 1 && !strcmp(words[1], "unmatched"))
		return unmatched(rank), MPI_Finalize();
	for (int message = 0; message < 10; message++) {
		if (!buffer || count > 1) {
			free(buffer);
			buffer = malloc(size);
		}
		memset(buffer, message, size);
		if (rank == 0)
			MPI_Send(buffer, size, ompi_mpi_byte, 1, 0, ompi_mpi_comm_world);
		else
			MPI_Recv(buffer, size, ompi_mpi_byte, 0, 0, ompi_mpi_comm_world, NULL);
	}
	return MPI_Finalize();
}
