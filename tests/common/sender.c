/* Two MPI ranks, and ten messages of 1 MiB. With an argument, each message has a buffer of its own. */
#include <stdlib.h>
#include <string.h>

/* Open MPI's own declarations, so that its headers need not be installed. */
extern char ompi_mpi_comm_world[], ompi_mpi_byte[];
int MPI_Init(int *, char ***), MPI_Comm_rank(void *, int *), MPI_Finalize(void);
int MPI_Send(void *, int, void *, int, int, void *), MPI_Recv(void *, int, void *, int, int, void *, void *);

int main(int count, char **words)
{
	const int size = 1 << 20;
	char *buffer = NULL;
	int rank;

	MPI_Init(&count, &words);
	MPI_Comm_rank(ompi_mpi_comm_world, &rank);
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
